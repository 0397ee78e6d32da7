"""The kinds of job whose operator makes the pods. Each is read as an `Outline` of sets of pods.

A kind's size is read in its `outline` method, or in the helper named here:
- Job: parallelism and completions, in `job.JobSpec.at_once`; its minimum in `job._minimum`.
- JobSet: replicas times each Job's size, in `jobset._outline`; TrainJob: numNodes, in `_sized`.
- Kubeflow's kinds: each replica spec's replicas, in `kubeflow.Training._pod_set`.
- RayCluster and RayJob: a head, and each group's replicas times numOfHosts, in `ray._pod_sets`.
- LeaderWorkerSet: the size of one group, in `leader_worker_set.group_outline`.
- SparkApplication: a driver and its first executors, in `spark._executors`; a pod, in `spark_pods`.
- AppWrapper: each component by its own dialect, or else by its podSets, in `AppWrapper._parts`.

Volcano's Job is in `schedulers.volcano`. This package keeps nothing: the `Reader` asks for a new
outline when a job or one of its pods changes.
"""
