"""Private. Drives the engine from a real API server, and carries out its decisions.

Watches fill a cache, the cache gives the engine facts, and the engine's decisions become binds,
evictions and status. No scheduling rule is here. Nearly all that is kept is rebuilt from the
cluster on a restart, so a process that doubts its own state starts over.

Imports run one way. `serve` runs either `scheduler` or `shadow`, which may use `options` and all
that follows. Next come `webhook`, `bind`, `jobs` and `status`, which act on the cluster and do not
import each other: `scheduler` connects them with callbacks. Below them is `watch`, and at the
bottom are `persist` and then `process`.
"""
