"""GPUs that a queue has reserved for a time to come.

The `Calendar` chooses nodes for each reservation as soon as it is declared, keeps other queues'
pods off them, and finds the pods that overrun. The reservations of `backfill/` are another thing:
the engine makes those itself, for one blocked gang.
"""
