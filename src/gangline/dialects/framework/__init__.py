"""The base classes of dialects, and the helpers that several dialects share.

A `Dialect` says which gang a pod is in, and declares that gang. A `JobDialect` does so from the
`Outline` of a job whose operator makes the pods. A `QueueDialect` reads a kind of queue. A
`Convention` then amends any gang by its labels and annotations. A new one is listed in `registry`.

Dialects keep nothing: they read the objects and the `Store` that they are given, and the `Reader`
calls them again when those change. A `Network` is a copy, made anew for each batch of nodes.
"""
