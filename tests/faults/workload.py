"""A mixed stream of short jobs, each of which can outlive the loss of its pods."""

from tests.faults.checker import GANG, MINIMUM, QUEUE
from tests.support.jobs import cluster_queue, flavor, queued, quota
from tests.support.manifests import GPU, job, priority_class, queue, resource

CAPS = {"capped": 12, "kueue": 16}
SETTING = (
    priority_class("urgent", 100),
    queue("capped", cap={GPU: CAPS["capped"]}),
    queue("owed", guarantee={GPU: 16}),
    flavor("any"),
    *cluster_queue("kueue", quota({"any": CAPS["kueue"]}, (GPU,))),
)
KINDS = ("gang", "gang", "elastic", "sweep", "shares", "kueue", "volcano")


def random_job(name, draw):
    kind, team = draw.choice(KINDS), draw.choice(["default", "capped", "owed"])
    pods, gpus = draw.choice([(2, 4), (3, 2), (4, 1), (6, 2), (1, 8)])
    return make(name, kind, team, pods, gpus, f"{draw.uniform(0.5, 3):.1f}s")


def make(name, kind, team, pods, gpus, duration, **spec):
    made = job(name, pods, 0 if kind == "shares" else gpus, duration, template=spec, queue=team)
    made["spec"] |= {"completionMode": "Indexed", "backoffLimitPerIndex": 100}
    template = made["spec"]["template"]
    minimum = {"elastic": (pods + 1) // 2, "sweep": 1}.get(kind, pods)
    template["metadata"]["labels"] = {
        GANG: name,
        MINIMUM: str(minimum),
        QUEUE: "kueue" if kind == "kueue" else team,
    }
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
