"""Private. Turns Kubernetes objects into the engine's facts, and its decisions into patches.

A *dialect* reads one API: a kind of job, of pod group or of queue. Nothing here does I/O or reads a
clock. The caller hands each changed object to a `reader.reader.Reader`, which holds all the state.

A sub-package may import those to its right, and those joined by `|` may not import each other:

webhook > reader > registry > jobs | schedulers > native > autoscaling
> framework | status | fake > pods > gpus | dra | storage > core

The members of `schedulers` do not import each other either. import-linter enforces all of this.
"""
