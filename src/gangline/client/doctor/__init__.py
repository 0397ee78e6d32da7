"""Looks over a cluster for what would trouble Gangline, or what another scheduler has left.

`examine` lists the checks, and each other module has those of one subject. A check is an async
generator of findings about a `Cluster`. If it lets an ApiError or `Unchecked` out, the report says
that it was not made. Checks only read, review rights, and make dry runs.
"""
