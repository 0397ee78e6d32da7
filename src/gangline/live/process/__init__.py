"""What the `serve` process needs besides scheduling: logs, metrics, child processes, GC tuning.

The package keeps the Prometheus registry, and each gang's last logged reason, which the scheduler
drops when the gang is gone. Counters are updated where things happen. Gauges that need a look at
every node and gang keep their old values until the site that serves `/metrics` measures them again.

Slow questions are put to a forked child, which sees the engine as it was at the fork.
"""
