groups:
  - name: gangline
    rules:
      - alert: GanglineDown
        expr: absent(gangline_leader == 1) and absent(gangline_shadow == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Gangline holds the lease, so no job starts. Running jobs go on.
      - alert: GanglineBindsFail
        expr: sum(rate(gangline_bind_failures_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing binds. The scheduler's log has the errors.
      - alert: GanglineDrift
        expr: sum(increase(gangline_drift_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: The scheduler's cache differed from a fresh listing, and was repaired. See its log.
      - alert: GanglineInternalError
        expr: sum by (stage) (increase(gangline_internal_errors_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Gangline failed on an object, and set it aside. Its log has the details.
      - alert: GanglineKindUnlisted
        expr: max by (kind) (gangline_unlisted) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Gangline cannot list {{ $labels.kind }}, so the jobs that depend on them wait.
      - alert: GanglineSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(gangline_pass_seconds_bucket[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One pass in ten takes over a second.
      - alert: GanglineGangDamaged
        expr: max(gangline_gangs{phase="damaged"}) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Gangs keep falling below their minimum. Look for a failing node.
      - alert: GanglineGuaranteeUnmet
        expr: >-
          max by (queue) (gangline_queue_gpus{measure="used"})
          + max by (queue) (gangline_queue_gpus{measure="waiting"} > 0)
          <= max by (queue) (gangline_queue_gpus{measure="guarantee"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Jobs of {{ $labels.queue }} wait, though all would fit its guarantee.
      - alert: GanglineLongWait
        expr: max by (queue) (gangline_longest_wait_seconds) > 3 * 86400
        for: 1h
        labels: {severity: info}
        annotations:
          summary: A job of {{ $labels.queue }} has been in line for over three days.
