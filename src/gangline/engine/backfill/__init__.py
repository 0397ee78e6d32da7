"""Reservations: what is promised to blocked gangs, and who may use it meanwhile.

`Reservations` keeps one reservation for each pool of nodes and each limit that gangs are blocked
on, and a line of `Candidates` for each. `HeadOfLine` keeps the blocked gangs of the queues that
allow no passing.

A reservation goes stale when its nodes change, when a pod that it counts on will end at another
time, or when room comes free elsewhere. At each commit `Reservations.review` finds those, and
writes them to the engine's record of changes. Their holders then get a turn, in which the
`ReservationPlanner` keeps the reservation or chooses it again.
"""
