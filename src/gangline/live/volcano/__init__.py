"""Does the work of Volcano's controllers while they are absent: Jobs, PodGroups, Queues, Commands.

The dialect says what each object should be, and this package sends the writes. `controller` is
the one door by which the scheduler tells it of changes. A Job's writes have no limit, since its
pods wait for them. Those that are only for show wait behind binds.

It keeps the pods of each Job and of each group of plain pods, and what has lately happened to
them. Each step is worked out afresh from the latest objects.
"""
