# Prometheus alert rules. They expect the scrape job to be named "plimsoll".
groups:
  - name: plimsoll
    rules:
      - alert: PlimsollDown
        expr: up{job="plimsoll"} == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} does not answer, and the jobs that are pinned to it do not run."
      - alert: PlimsollJobFailed
        expr: plimsoll_job_state{state="failed"} == 1
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.job_name }} is parked. Its page in the console has the cause and the remedy."
      - alert: PlimsollJobRetrying
        expr: plimsoll_job_state{state="retrying"} == 1
        for: 3m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.job_name }} has waited for its source or its sink for 3 minutes."
      - alert: PlimsollJobSuspended
        expr: plimsoll_job_state{state="suspended"} == 1
        for: 3m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.job_name }} delivers nothing, since every table is suspended."
      - alert: PlimsollJobBehind
        # A job with no limit of its own gets five minutes.
        expr: >-
          (plimsoll_job_lag_seconds > plimsoll_job_lag_limit_seconds
          or (plimsoll_job_lag_seconds > 300 unless plimsoll_job_lag_limit_seconds))
          unless ignoring (state) plimsoll_job_state{state=~"stopped|failed"} == 1
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.job_name }} is {{ $value | humanizeDuration }} behind."
      - alert: PlimsollBinlogAboutToBePurged
        expr: plimsoll_job_retention_left_seconds < 3600 and plimsoll_job_lag_seconds > 300
        labels: { severity: page }
        annotations:
          summary: "The source may delete the binlog that {{ $labels.job_name }} needs within the hour."
      - alert: PlimsollTableSuspended
        expr: plimsoll_job_tables{state="suspended"} > 0
        for: 1h
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.job_name }} has a table that gets no changes until it is resynced."
      - alert: PlimsollTableLeftOut
        expr: plimsoll_job_tables{state="left_out"} > 0
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.job_name }} cannot follow a new table, which its sink lacks. Its status has the reason."
      - alert: PlimsollRelayFailing
        expr: plimsoll_relay_failing == 1
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "The relay log of {{ $labels.source }} is not being written."
      - alert: PlimsollOutOfTouch
        expr: plimsoll_node_connected == 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot reach ZooKeeper."
      - alert: PlimsollJobsWithoutNode
        expr: max(plimsoll_cluster_unassigned_jobs) > 0
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $value }} jobs are on no live node."
      - alert: PlimsollWebhookLosesEvents
        expr: increase(plimsoll_webhook_events_total{outcome!="delivered"}[15m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} could not deliver events to its webhook."
