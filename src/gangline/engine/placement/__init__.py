"""Choosing nodes for pods.

`search.place` books a whole gang or nothing. It groups the pods into batches that no rule tells
apart, has `topology` pick their domain, and has `fill` book each batch on the nodes that `scoring`
finds cheapest or, for a service, that `packing` ranks first. `counting` tells how many would fit
without booking them, and `diagnosis` says why placing failed, from the same checks.

Placement works on the cluster as it is, within the caller's fence, and knows nothing of quota or
order. It keeps nothing from call to call but the masks of `Pools`, which are dropped when the
cluster builds a new table.
"""
