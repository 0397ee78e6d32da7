"""Gangs, their pods, and the bookings and charges that go with them.

The `Ledger` files each fact about a pod under its gang, books the pod on its node, and writes the
gang to the engine's record of changes. A `GangState` is in one of the states of `states.py`, and
only its own methods change it: actions call them to start, nominate or stop the gang, and the next
pass calls `refresh` on each gang that a fact has concerned. Its fields, and the questions that
they answer, are in `view.py`.

`Billing`, the `BookingTable` and the counts of `DisruptionBudgets` are derived from the gangs'
bookings. Any change to a gang's bookings, holds or terms makes them stale, and
`actions/bookkeeping.py` then has them recount it.
"""
