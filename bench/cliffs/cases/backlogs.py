"""Many pods or nodes, and then small changes, which should cost what they touch."""

import random

from bench.cliffs.objects import (
    SERVICE,
    fillers,
    gang,
    manifest,
    node,
    nodes,
    on_nodes,
    owned,
    pod,
    relabelled,
    time_limit,
)
from bench.cliffs.scene import Question, Scene, at_once, case, each_comes, each_goes


def _job(parallelism, completions):
    template = {"spec": pod("template")["spec"]}
    spec = {"parallelism": parallelism, "completions": completions, "template": template}
    return manifest("batch/v1", "Job", "job", spec=spec)


def _backlog(gangs, node_count):
    """Full nodes, and gangs of mixed sizes in line for them. Every job has a time limit."""
    rng = random.Random(1)

    def limit():
        return time_limit(rng.randrange(2 * 3600, 24 * 3600))

    made = nodes(node_count)
    made += [pod(f"low-{i}", 4, on=i // 2, annotations=limit()) for i in range(2 * node_count)]
    for index in range(gangs):
        sizes = [rng.choice((1, 2, 4, 8))] * rng.choice((1, 1, 1, 2, 4, 8))
        made += gang(f"w{index:05}", sizes, annotations=limit(), created=index // 10)
    return made


@case(1000, "shapes")
def shapes(n):
    """Lone pods wait, and no two ask for the same memory."""
    running = fillers(range(500), each=1, gpus=8)
    pods = [pod(f"w-{index}", 8, memory=f"{1000 + index}Mi") for index in range(n)]
    return Scene(
        nodes(500) + running,
        [
            at_once("the pods come", pods, waiting=n),
            each_goes("a job ends", running[:20], bound=20, waiting=n - 20),
        ],
    )


@case(2500, "tasks")
def sweep(n):
    """One Job's independent tasks, on 800 GPUs."""
    job = _job(parallelism=n, completions=2 * n)
    tasks = [owned(pod(f"task-{i:05}", created=i // 50), job) for i in range(n)]
    first = min(n, 800)
    later = min(n - first, 20)
    return Scene(
        [*nodes(100), job],
        [
            at_once("the tasks come", tasks, bound=first, waiting=n - first),
            each_goes("a task ends", tasks[:20], bound=later, waiting=n - first - later),
        ],
    )


@case(512, "pods")
def gang_events(n):
    """The pods of a running Job succeed one by one."""
    job = _job(parallelism=n, completions=n)
    pods = [owned(pod(f"g-{index}", on=index // 8), job) for index in range(n)]
    done = [each | {"status": each["status"] | {"phase": "Succeeded"}} for each in pods[:20]]
    return Scene([*nodes(n // 8), job, *pods], [each_comes("a pod succeeds", done)])


@case(250, "gangs")
def estimates(n):
    return Scene(_backlog(n, 500), [Question("why the last gang waits")])


@case(250, "nodes")
def churn(n):
    """Two gangs wait for each node. A heartbeat changes nothing that the scheduler reads."""
    return Scene(
        _backlog(2 * n, n),
        [
            each_comes("a node's label changes", relabelled(10), waiting=2 * n),
            each_comes("a node's heartbeat", relabelled(10), waiting=2 * n),
        ],
    )


@case(1000, "pods")
def churn_hopeless(n):
    """The pods wait for a kind of node that the cluster lacks."""
    pods = [pod(f"w-{index}", nodeSelector={"pool": "b200"}) for index in range(n)]
    step = each_comes("a node's label changes", relabelled(3), waiting=n)
    return Scene(nodes(1000) + pods, [step])


@case(500, "pods")
def churn_services(n):
    """The nodes are full of pods that never end, so nothing can be reserved."""
    running = fillers(range(1000), **SERVICE)
    return Scene(
        nodes(1000) + running,
        [
            at_once("the pods come", (pod(f"w-{index}") for index in range(n)), waiting=n),
            each_comes("a node's label changes", relabelled(1), waiting=n),
            each_goes("a service's pod goes", running[:1], bound=1, waiting=n - 1),
        ],
    )


def _fat_node(index):
    made = node(index, labels={f"feature.node.kubernetes.io/cpu-{i}": "true" for i in range(100)})
    made["status"]["images"] = [
        {"names": [f"example.com/image-{i}@sha256:{'0' * 64}"], "sizeBytes": 1} for i in range(50)
    ]
    return made


@case(250, "nodes")
def fat(n):
    """Nodes with many labels and images, each with six DaemonSet pods of 20 KB."""
    fields = {f"f:field-{i}-{'x' * 40}": {} for i in range(300)}
    made = [_fat_node(index) for index in range(n)]
    for name in (f"daemon-{i}" for i in range(6)):
        owner = {"apiVersion": "apps/v1", "kind": "DaemonSet"}
        owner["metadata"] = {"name": name, "uid": name}
        for index in range(n):
            own_node = {"key": "metadata.name", "operator": "In", "values": [f"n{index}"]}
            daemon = pod(
                f"{name}-{index}",
                0,
                on=index,
                annotations={"example.com/applied": "y" * 4000},
                affinity=on_nodes({"matchFields": [own_node]}),
                schedulerName="default-scheduler",
                **SERVICE,
            )
            daemon["metadata"]["managedFields"] = [{"manager": "daemons", "fieldsV1": fields}]
            made.append(owned(daemon, owner))
    return Scene(
        [],
        [
            at_once("the cluster is read", made),
            each_comes("a pod comes", (pod(f"w-{index}") for index in range(10)), bound=10),
        ],
    )
