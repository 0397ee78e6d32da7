"""Gangline's own API: its gang label, its annotations and its Queue.

There is no job kind of our own: a native job is a batch/v1 Job, which `jobs` reads, or plain pods
that share a label. A pod that no other dialect takes is a gang of one. The ConfigMap that leads
commands to `serve` is defined here too.

This package keeps nothing. The `Reader` calls these dialects again when a pod or a Queue changes.
"""
