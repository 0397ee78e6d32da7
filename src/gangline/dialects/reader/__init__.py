"""Follows a cluster's objects, and tells which facts have changed.

`reader.Reader` is the way in. It finds each pod's gang from its owners and labels, has a dialect
declare that gang, and merges the queues of all APIs. Other modules here adapt objects before it
sees them, for a trial or a shadow, or tell commands about jobs, notices and other schedulers.

The `Reader` keeps the `Store`, the nodes, the queues, each gang's pods, and the objects that each
gang was read from. `update` and `delete` mark what depends on the changed object as stale, and a
change of settings marks every gang that it may concern. The caller's next `take` reads only the
stale parts again.

An unexpected error, or a look-up in a kind that cannot be listed, becomes the blocker of the one
pod or gang that was being read. No dialect has to see to that.
"""
