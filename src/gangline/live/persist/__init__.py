"""Stores what the cluster's own objects cannot tell.

One ConfigMap holds the settings and the engine's memory, such as past usage. That changes all the
time, so the leader saves it every few seconds. A standby, a new leader and read-only commands load
it.

Jobs' stories and the last lines of stopped pods have ConfigMaps and Secrets of their own.

With `--history`, changes are also appended to files. Each file begins with a snapshot, and a new
one is begun daily, at a size limit and after a gap. A failed write stops no scheduling.
"""
