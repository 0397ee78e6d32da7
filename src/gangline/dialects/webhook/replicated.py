"""Copies what a Deployment or the like says about scheduling to its pod template.

The copy gets the pods to the webhook, and stands in for an owner that `serve` may not read.
"""

from gangline.dialects.core.objects import Json, Metadata
from gangline.dialects.reader.replicas import passed_on

REPLICATED = {
    ("apps", "Deployment"): "deployments",
    ("apps", "StatefulSet"): "statefulsets",
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): "leaderworkersets",
}


def pass_on(owner: Json, meta: Metadata, template: Json, *, for_kueue: bool) -> None:
    size = owner["spec"].get("replicas", 1) if owner["kind"] == "StatefulSet" else 0
    given = passed_on(meta, size, for_kueue=for_kueue)
    for part, added in (("labels", given.labels), ("annotations", given.annotations)):
        own = template.setdefault("metadata", {}) if added else None
        if isinstance(own, dict) and isinstance(own.setdefault(part, {}), dict):
            own[part] |= added
