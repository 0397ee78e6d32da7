"""Stands in for Kueue's controller, in all that its clients read back.

`workloads` keeps a Workload for each queued job, `provisioning` is the admission check that asks
for nodes, and `metrics` has Kueue's series. `mirror` works out each next status, and sends nothing.
All writes wait behind binds, and none is made while Kueue itself is alive.

The package keeps what the engine forgets before a write gets its turn: what a job was given, and
why it was stopped. Losing that in a restart costs only the words of a condition.
"""
