"""KAI: its Queue, its PodGroup, and its labels and priorities.

In KAI a priority below 100 makes a job preemptible, and the jobs that are not must together stay
within their queue's quota. Those are counted as a flavor, whose cap is that quota.

This package keeps nothing. The `Reader` calls it again when a job, PodGroup, Queue, Topology or
PriorityClass changes.
"""
