"""A mixed stream of short jobs, each of which can outlive the loss of its pods."""

from tests.faults.census import GANG, MINIMUM, QUEUE
from tests.faults.checker import Setting
from tests.support.jobs import cluster_queue, flavor, queued, quota
from tests.support.manifests import GPU, container, job, priority_class, queue, resource

NODES = 6
CAPS = {"capped": 12, "kueue": 16}
SEEN = Setting(
    nodes=tuple(f"n{number}" for number in range(NODES)),
    node={GPU: 8, "cpu": 64, "memory": 512 * 2**30},
    caps=CAPS,
    guarantees={"owed": 16, "kueue": CAPS["kueue"]},
    reclaiming=("owed",),
)
SETTING = (
    priority_class("urgent", 100),
    queue("capped", cap={GPU: CAPS["capped"]}),
    queue("owed", guarantee={GPU: SEEN.guarantees["owed"]}),
    flavor("any"),
    flavor("plenty"),
    *cluster_queue(
        "kueue", quota({"any": CAPS["kueue"]}, (GPU,)), quota({"plenty": "9Ti"}, ("cpu", "memory"))
    ),
)
KINDS = ("gang", "gang", "elastic", "sweep", "shares", "kueue", "volcano")


def random_job(name, draw):
    kind, team = draw.choice(KINDS), draw.choice(["default", "capped", "owed"])
    pods, gpus = draw.choice([(2, 4), (3, 2), (4, 1), (6, 2), (1, 8)])
    # Two or three such pods fill a node, and leave its GPUs idle.
    size = draw.choice([{}, {}, {"cpu": 24}, {"memory": "200Gi"}])
    seconds = f"{draw.uniform(0.5, 3):.1f}s"
    return make(name, kind, team, pods, gpus, seconds, protected=draw.random() < 0.1, **size)


def make(name, kind, team, pods, gpus, duration, *, cpu=1, memory="1Gi", protected=False, **spec):
    requests = {GPU: 0 if kind == "shares" else gpus, "cpu": cpu, "memory": memory}
    spec["containers"] = [container(requests=requests)]
    made = job(name, pods, 0, duration, template=spec, queue=team)
    made["spec"] |= {"completionMode": "Indexed", "backoffLimitPerIndex": 100}
    template = made["spec"]["template"]
    minimum = {"elastic": (pods + 1) // 2, "sweep": 1}.get(kind, pods)
    template["metadata"]["labels"] = {
        GANG: name,
        MINIMUM: str(minimum),
        QUEUE: "kueue" if kind == "kueue" else team,
    }
    if protected:
        template["metadata"]["annotations"]["gangline.dev/preemptible"] = "false"
    if kind == "elastic":
        made["metadata"]["annotations"]["gangline.dev/min-pods"] = str(minimum)
    elif kind == "sweep":
        made["spec"]["completions"] += 2
    elif kind == "shares":
        template["metadata"]["annotations"]["gangline.dev/gpu-fraction"] = "0.4"
    elif kind == "kueue":  # As the webhook would leave it.
        made["metadata"]["labels"], made["spec"]["suspend"] = {}, True
        return queued(made, "kueue")
    elif kind == "volcano":
        again = [{"events": ["PodFailed", "PodEvicted"], "action": "RestartJob"}]
        tasks = [{"name": "work", "replicas": pods, "template": template}]
        spec = {"schedulerName": "gangline", "maxRetry": 100, "policies": again, "tasks": tasks}
        return resource("batch.volcano.sh/v1alpha1", "Job", name, spec=spec) | {
            "metadata": made["metadata"]
        }
    return made


def has_succeeded(found):
    status = found.get("status", {})
    return "completionTime" in status or status.get("state", {}).get("phase") == "Completed"
