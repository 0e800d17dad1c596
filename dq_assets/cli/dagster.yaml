telemetry:
  enabled: false
nux:
  enabled: false
run_monitoring:
  enabled: true
retention:
  sensor:
    purge_after_days: {skipped: 1, started: 7, success: 7, failure: 7}
  auto_materialize:
    purge_after_days: {skipped: 1, started: 7, success: 7, failure: 7}
