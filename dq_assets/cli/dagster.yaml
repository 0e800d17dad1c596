telemetry:
  enabled: false
nux:
  enabled: false
run_monitoring:
  enabled: true
