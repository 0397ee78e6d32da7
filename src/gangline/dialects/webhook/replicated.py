"""Copies what a Deployment or the like says about scheduling to its pod template.

The pods of these kinds are read without their owner's labels, so the webhook passes them on.
"""

from gangline.dialects.core import keys
from gangline.dialects.core.objects import Json, Metadata
from gangline.dialects.jobs.job import VOLCANO_MINIMUM
from gangline.dialects.schedulers.kueue import labels as kueue

REPLICATED = {
    ("apps", "Deployment"): "deployments",
    ("apps", "StatefulSet"): "statefulsets",
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): "leaderworkersets",
}

LABELS = ("kai.scheduler/queue", "kai.scheduler/preemptibility", "priorityClassName")
ANNOTATIONS = (VOLCANO_MINIMUM, "scheduling.volcano.sh/queue-name")


def pass_on(owner: Json, meta: Metadata, template: Json, *, for_kueue: bool) -> None:
    wanted = (*LABELS, kueue.QUEUE_NAME, kueue.PRIORITY_CLASS) if for_kueue else LABELS
    labels = {key: meta.labels[key] for key in wanted if key in meta.labels}
    notes = {key: meta.annotations[key] for key in ANNOTATIONS if key in meta.annotations}
    if minimum := notes.pop(VOLCANO_MINIMUM, None):
        labels[keys.GANG] = meta.name[:63].rstrip("-.")
        notes[keys.MIN_PODS] = minimum
    replicas = owner["spec"].get("replicas", 1)
    if for_kueue and owner["kind"] == "StatefulSet" and replicas:
        # A StatefulSet's pods may come one at a time, each once the last is ready.
        notes |= {kueue.GROUP: meta.name, kueue.SIZE: str(replicas), kueue.FAST: "true"}
    for part, added in (("labels", labels), ("annotations", notes)):
        if added and isinstance(own := template.setdefault("metadata", {}), dict):
            own[part] = own.get(part, {}) | added
