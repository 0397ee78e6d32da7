"""Queues: what each may use, what it uses, and whose turn comes first.

`Queues` keeps a tree of accounts: the root, one for each queue, and below each queue one for each
of its users. Every level has the same `Account` class, and a limit on any level binds all below.
`entitlement.py` is the one place that says what a guarantee gives to a pod.

A changed Queue, or a change in the nodes that moves a guarantee, makes the tree stale. The next
pass replaces the accounts that differ, and those below, and has their gangs billed again. Otherwise
`gangs/billing.py` posts each gang's bill to `Charges`, which keeps the accounts' usage in step and
writes the accounts that have changed to the engine's record of changes.
"""
