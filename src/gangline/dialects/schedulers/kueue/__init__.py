"""Kueue: its queues, and the labels that put a job in one.

Cohorts and ClusterQueues become a tree of queues, with quota for each flavor of a resource. A
LocalQueue becomes a submitter in its ClusterQueue. Workload objects are not read: a labelled job is
admitted directly. While Kueue's own controller is alive, such jobs are left to it.

This package keeps nothing. The `Reader` reads all queues again when one of them, or a flavor,
changes, and all gangs when a LocalQueue, WorkloadPriorityClass or Topology does.
"""
