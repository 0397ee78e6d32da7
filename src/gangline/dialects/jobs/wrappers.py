"""Kinds that only make another kind of job. In a file, each stands for one that it would make."""

from gangline.dialects.core.objects import Json

# The kind that is made, where its spec is, and whether that is under a `spec` of its own.
_WRAPPERS = {
    ("batch/v1", "CronJob"): ("Job", "jobTemplate", True),
    ("ray.io/v1", "RayCronJob"): ("RayJob", "jobTemplate", False),
    ("ray.io/v1", "RayService"): ("RayCluster", "rayClusterConfig", False),
}


def unwrapped(data: Json) -> tuple[Json, tuple[str, ...]] | None:
    """The job, and the path to its spec."""
    found = _WRAPPERS.get((str(data.get("apiVersion")), str(data.get("kind"))))
    if not found:
        return None
    kind, field, is_template = found
    part, meta = _object(_object(data.get("spec")).get(field)), _object(data.get("metadata"))
    if not is_template:
        return data | {"kind": kind, "spec": part, "status": {}}, ("spec", field)
    identity = {key: meta[key] for key in ("name", "generateName", "namespace") if key in meta}
    metadata = _object(part.get("metadata")) | identity
    job = {"apiVersion": data["apiVersion"], "kind": kind, "metadata": metadata}
    return job | {"spec": part.get("spec", {})}, ("spec", field, "spec")


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
