"""Asks autoscalers for nodes, and keeps them from removing the nodes that are held or reserved.

`autoscaling` asks the engine after each pass who lacks only nodes. `signals` chooses how each gang
asks, and remembers since when. `objects` makes the placeholders and ProvisioningRequests that are
then due, and `kept_nodes` annotates nodes. Both compare what exists with what should.
"""
