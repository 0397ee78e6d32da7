"""Finds the gangs whose GPUs do no work, from dcgm-exporter's series in a Prometheus.

`prometheus` asks, `dcgm` knows the series, and `holdings` says which of them a gang must have.
`watcher` keeps since when each gang has been idle, and tells the cache. It saves nothing: after a
restart or an outage it reads the past from Prometheus again.
"""
