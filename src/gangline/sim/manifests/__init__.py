"""Turns Kubernetes manifests into jobs for `simulate` and `check`, with no cluster.

Loading does what the API server and the webhook would do, and notes likely mistakes with their
lines. A `FakeOperator` stands in for each job's controller and makes its pods. `Manifests` passes
all objects through the same dialect `Reader` as `serve` uses, and so gives the same facts.

The package keeps these objects as a cluster would. They change only when the simulation admits or
stops a job, starts or ends a pod, or reaches a deadline. Each of those calls updates the reader,
and `changes` then returns the new facts.
"""
