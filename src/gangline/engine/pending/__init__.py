"""The pending queue: which gang to try next, and when a refused gang is worth another try.

A pass never walks the backlog. A refused gang sleeps in the `PendingQueue` until an event that it
listens for comes, or a cheap condition without which it cannot start is met. `RoomTotals` and
`RoomWaiters` keep the commonest condition, "room for so many such pods", as arrays, and
`Listeners` wakes like gangs one by one. A blocked gang that might preempt also waits in
`PreemptionRetries`, and a gang's next timer is in the `TimerHeap`. `Newcomers` are the gangs that
came during a long pass.

Any change to room, quota or reservations makes these stale. Only `wakeups.py` refreshes them: from
the engine's record of changes at each commit, and from the outcome of each turn.
"""
