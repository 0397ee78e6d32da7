"""Kinds that only make jobs, such as CronJob. In a file, each stands for one job that it makes."""

from gangline.dialects.core.objects import Json

_SPARK = "sparkoperator.k8s.io"

# The kind that is made, where its spec is, and whether that is under a `spec` of its own.
_WRAPPERS = {
    ("batch/v1", "CronJob"): ("Job", "jobTemplate", True),
    ("ray.io/v1", "RayCronJob"): ("RayJob", "jobTemplate", False),
    ("ray.io/v1", "RayService"): ("RayCluster", "rayClusterConfig", False),
    ("ray.io/v1alpha1", "RayService"): ("RayCluster", "rayClusterConfig", False),
    (f"{_SPARK}/v1beta2", "ScheduledSparkApplication"): ("SparkApplication", "template", False),
    (f"{_SPARK}/v1beta1", "ScheduledSparkApplication"): ("SparkApplication", "template", False),
}


def unwrapped(data: Json) -> tuple[Json, tuple[str, ...]] | None:
    """The job that a wrapper would make, and the path to its spec. None for any other kind."""
    found = _WRAPPERS.get((str(data.get("apiVersion")), str(data.get("kind"))))
    if not found:
        return None
    kind, field, is_template = found
    part = _object(_object(data.get("spec")).get(field))
    meta = _object(data.get("metadata"))
    if not is_template:
        return data | {"kind": kind, "spec": part, "status": {}}, ("spec", field)
    identity = {key: meta[key] for key in ("name", "generateName", "namespace") if key in meta}
    metadata = _object(part.get("metadata")) | identity
    job = {"apiVersion": data["apiVersion"], "kind": kind, "metadata": metadata}
    return job | {"spec": part.get("spec", {})}, ("spec", field, "spec")


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
