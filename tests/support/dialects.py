"""One queue's guarantee and one pod's queue, as the users of each API write them."""

import yaml

from tests.support.jobs import KUEUE, cluster_queue, flavor, kai_queue, labelled, quota
from tests.support.manifests import GPU, queue, resource, volcano_queue

_SCHEDULERS = {"Volcano": "volcano", "YuniKorn": "yunikorn", "KAI": "kai-scheduler"}
SCHEDULER_NAMES = ("gangline", *_SCHEDULERS.values())


def volcano_settings(
    actions, plugins="", name="volcano-scheduler-configmap", namespace="volcano-system"
):
    text = f'actions: "{actions}"\ntiers:\n- plugins: [{{name: gang}}]\n- plugins: [{plugins}]\n'
    made = resource("v1", "ConfigMap", name, data={"volcano-scheduler.conf": text})
    made["metadata"]["namespace"] = namespace
    return made


def yunikorn_config(*queues, **partition):
    root = {"name": "root", "queues": list(queues)}
    text = yaml.safe_dump({"partitions": [{"name": "default", "queues": [root], **partition}]})
    made = resource("v1", "ConfigMap", "yunikorn-configs", data={"queues.yaml": text})
    made["metadata"]["namespace"] = "yunikorn"
    return made


def gpu_queues(dialect, guarantees, caps=(), gpus=8):
    """Sibling queues that lend to each other and reclaim, in a cluster of so many GPUs."""
    bounds = {name: (n, dict(caps).get(name)) for name, n in guarantees.items()}
    match dialect:
        case "native":
            return [queue(q, guarantee=_gpus(n), cap=_gpus(cap)) for q, (n, cap) in bounds.items()]
        case "Volcano":
            return [
                volcano_queue(q, deserved=_gpus(n), capability=_gpus(cap))
                for q, (n, cap) in bounds.items()
            ]
        case "KAI":
            return [kai_queue(q, n, cap or -1) for q, (n, cap) in bounds.items()]
        case "YuniKorn":
            queues = (
                {"name": q, "resources": {"guaranteed": _gpus(n), "max": _gpus(cap)}}
                for q, (n, cap) in bounds.items()
            )
            return [yunikorn_config(*queues)]
    # A cohort has only what its queues bring, so an idle one brings the GPUs that nobody is owed.
    bounds["unclaimed"] = max(0, gpus - sum(guarantees.values())), None
    rights = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
    made = [flavor("f")]
    for name, (n, cap) in bounds.items():
        group = quota({"f": {"nominalQuota": n} | ({"borrowingLimit": cap - n} if cap else {})})
        made += cluster_queue(name, group, cohortName="all", preemption=rights)
    return made


def in_queue(dialect, name, manifest):
    """Send a pod or a Job to a queue of `gpu_queues`."""
    labels, notes = {
        "native": ({"gangline.dev/queue": name}, {}),
        "Volcano": ({}, {"scheduling.volcano.sh/queue-name": name}),
        "Kueue": ({KUEUE + "queue-name": name}, {}),
        "KAI": ({"kai.scheduler/queue": name}, {}),
        "YuniKorn": ({"queue": f"root.{name}", "applicationId": manifest["metadata"]["name"]}, {}),
    }[dialect]
    template = manifest["spec"].get("template", manifest)
    template["spec"]["schedulerName"] = _SCHEDULERS.get(dialect, "gangline")
    labelled(template, labels, notes)
    return labelled(manifest, labels, notes)


def _gpus(number):
    return {GPU: number} if number else {}
