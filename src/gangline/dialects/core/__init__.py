"""Kubernetes' own objects, and the readings of them that every dialect shares.

Objects decode into narrow structs, which name only the fields that scheduling reads. Pure functions
turn those into requests, constraints, nodes and disruption budgets.

The only state is a `Store`: the latest copy of each watched object but pods and nodes. It is stale
as soon as the API server has a newer one, and its `Reader` refreshes it on each event. The store's
`Amendments` are what dry runs and real pods have shown of admission, and `serve` renews those.
"""
