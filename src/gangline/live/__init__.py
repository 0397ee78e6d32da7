"""Private. Drives the engine from a real API server, and carries out its decisions.

Watches fill a cache, the cache gives the engine facts, and the engine's decisions become binds,
evictions and status. No scheduling rule is here. Nearly all that is kept is rebuilt from the
cluster on a restart, so a process that doubts its own state starts over.

Imports run one way. `serve` runs either `scheduler` or `shadow`. `scheduler` is the loop, and
`wiring` builds and connects its parts: `autoscaling`, `kueue`, `volcano` and `stories`, and below
those `webhook`, `bind`, `jobs`, `flows`, `status` and `idle`. Parts on one level do not import each
other. Below them are the webhook's `validation` and `users`, then `watch`, `persist` and `process`.
"""
