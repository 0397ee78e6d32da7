"""Kueue: its queues, the labels that put a job in one, and the objects that its clients read.

Cohorts and ClusterQueues become a tree of queues, with quota for each flavor of a resource. A
LocalQueue becomes a submitter in its ClusterQueue. A labelled job is admitted directly, and its
Workload mirrors what the engine has decided: `workload_spec` and `workload_status` say what to
write, and `admission` what little is read back. While Kueue's own controller is alive, all is left
to it.

This package keeps nothing. The `Reader` reads all queues again when one of them, a flavor or a
check changes, all gangs when a setting does, and one gang when its Workload does.
"""
