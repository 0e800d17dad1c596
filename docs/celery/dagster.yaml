# $DAGSTER_HOME/dagster.yaml, the same on every machine.
telemetry:
  enabled: false
nux:
  enabled: false
retention:
  sensor:
    purge_after_days: {skipped: 1, started: 7, success: 7, failure: 7}
storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL
run_launcher:
  module: dagster_celery.launcher
  class: CeleryRunLauncher
  config:
    broker:
      env: CELERY_BROKER_URL
    backend:
      env: CELERY_RESULT_BACKEND
    default_queue: dagster
run_monitoring:
  enabled: true
  max_resume_run_attempts: 0  # dq_catch_up starts a new run from the ledger
