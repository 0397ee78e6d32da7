"""Reads the cluster: by watches for `serve`, and by one listing for read-only commands.

`ClusterCache` plays the part of an informer cache. It keeps the objects in a dialect `Reader`, and
the latest record of each thing for snapshots. The watches keep the objects current, and `take`
hands the changes on as facts. While a watch is loading or broken the cache is stale, `is_current`
is false, and nothing is decided.

A periodic audit compares the watches with a fresh listing, and the engine with the cache.
`SchedulerDetector` polls Leases and looks at pods, to know which other schedulers are alive.
"""
