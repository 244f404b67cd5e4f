# Scrape each Shunter namespace's schedulers and workers as one job.
groups:
  - name: shunter
    rules:
      - alert: ShunterNoLeader
        expr: max by (job) (shunter_leading) == 0 or absent(shunter_leading)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No scheduler leads, so no task starts. Run `shunter doctor`.

      - alert: ShunterLeaderFlapping
        expr: sum by (job) (increase(shunter_leader_terms_total[15m])) > 5
        labels: { severity: warning }
        annotations:
          summary: The lead keeps being lost. Check Redis's latency and the schedulers' CPU.

      - alert: ShunterProcessNotReady
        expr: shunter_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is not doing its job. Its /readyz says why."

      - alert: ShunterLongWait
        expr: max by (job, priority) (shunter_oldest_wait_seconds{reason="busy", priority!="low"}) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Tasks of {{ $labels.priority }} priority have waited over 10 minutes for room. Add workers.

      - alert: ShunterTasksCannotRun
        expr: sum by (job, reason) (shunter_waiting_tasks{reason=~"unplaceable|unknown_task"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: No worker could ever run some tasks ({{ $labels.reason }}). `shunter status` lists them.

      - alert: ShunterManyFailures
        expr: >-
          sum by (job) (rate(shunter_outcomes_total{state="failed"}[10m]))
          / sum by (job) (rate(shunter_outcomes_total[10m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over a tenth of tasks fail. See `shunter tasks list --state failed`.

      - alert: ShunterAttemptsKilled
        expr: sum by (job, task, ending) (increase(shunter_attempts_total{ending=~"lost|signal|memory"}[15m])) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Attempts of {{ $labels.task }} keep being killed ({{ $labels.ending }}).

      - alert: ShunterStagesExpiring
        expr: sum by (job) (increase(shunter_expired_stages_total[10m])) > 10
        labels: { severity: warning }
        annotations:
          summary: Workers don't claim their stages in time. Check their CPU and their link to Redis.

      - alert: ShunterWorkerSetAside
        expr: max by (job) (max_over_time(shunter_workers{state="set_aside"}[2m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A worker fails tasks that others can run. `shunter doctor` names it.

      - alert: ShunterServicesUnprotected
        expr: max by (job) (shunter_unprotected_services) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Services that ask for a backup have none. See `shunter services list`.

      - alert: ShunterSchedulerSaturated
        expr: max by (job) (rate(shunter_cycle_seconds_sum[5m])) > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The leader is nearly always busy. Split the work over namespaces.

      - alert: ShunterRedisNearlyFull
        expr: max by (job) (shunter_redis_used_bytes / (shunter_redis_limit_bytes > 0)) > 0.85
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Redis is near maxmemory, where submits are refused. Raise it, or lower `keep`.
