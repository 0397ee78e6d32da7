"""Preemption: who may be evicted for a gang, and which of them are.

`grounds.py` has the rules of who may evict whom, one class for each ground. `victims.py` chooses
the victims, with one or more tries of `choice.py`. A try takes the cheapest candidates until the
gang has quota and room, and then reprieves each that the gang can do without. `search.py` and
`node_costs.py` find the nodes to clear, for reservations too. A plan changes nothing;
`actions/preempt.py` carries it out.

The `Census` is recounted with each gang's bill. The rate limit and the cycle breaker record each
preemption that is carried out, and forget it with time.
"""
