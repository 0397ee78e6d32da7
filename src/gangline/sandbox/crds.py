"""CRDs for the kinds that Gangline reads. They check nothing: `gangline check` does that."""

from collections.abc import Iterator

import yaml

from gangline.crd import QUEUE_CRD
from gangline.dialects.core.objects import Json, Kind, Object
from gangline.dialects.fake.domains import DOMAIN
from gangline.dialects.native.queue import NativeQueue
from gangline.dialects.registry import KINDS
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.volcano.spec import COMMAND

PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

# Kinds that Gangline does not read, but that people's manifests have beside those that it does.
_COMPANIONS = (
    Kind(
        "kueue.x-k8s.io/v1beta2",
        "AdmissionCheck",
        "admissionchecks",
        Object,
        False,
        also=("v1beta1",),
    ),
    Kind("ray.io/v1", "RayService", "rayservices", Object),
    DOMAIN,
)
_SHORT_NAMES = {
    "jobs.batch.volcano.sh": ["vcjob", "vj"],
    "podgroups.scheduling.volcano.sh": ["pg"],
    "queues.scheduling.volcano.sh": ["q"],
    "clusterqueues.kueue.x-k8s.io": ["cq"],
    "localqueues.kueue.x-k8s.io": ["lq"],
    "resourceflavors.kueue.x-k8s.io": ["rf"],
    "leaderworkersets.leaderworkerset.x-k8s.io": ["lws"],
}
_WORKLOADS = {"Pending": "pendingWorkloads", "Admitted": "admittedWorkloads"}
_COLUMNS = {
    "jobs.batch.volcano.sh": {"Status": "state.phase", "Running": "running"},
    "podgroups.scheduling.volcano.sh": {"Status": "phase", "Running": "running"},
    "clusterqueues.kueue.x-k8s.io": _WORKLOADS,
    "localqueues.kueue.x-k8s.io": _WORKLOADS,
}


def custom_kinds() -> list[Kind]:
    kinds = (*KINDS, COMMAND, *_COMPANIONS)
    return [kind for kind in kinds if "." in kind.group and not kind.group.endswith(".k8s.io")]


def definitions() -> Iterator[Json]:
    for kind in custom_kinds():
        yield yaml.safe_load(QUEUE_CRD.read_text()) if kind is NativeQueue.kind else _open(kind)


def _open(kind: Kind) -> Json:
    """A CRD for the kind whose schema accepts any fields."""
    name = f"{kind.plural}.{kind.group}"
    columns = [
        {
            "name": title,
            "type": "string" if path.endswith("phase") else "integer",
            "jsonPath": f".status.{path}",
        }
        for title, path in _COLUMNS.get(name, {}).items()
    ]
    age = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
    versions = [
        {
            "name": version.partition("/")[2],
            "served": True,
            "storage": version == kind.api_version,
            "schema": {
                "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            },
            "subresources": {} if kind is Volcano.kind else {"status": {}},
            "additionalPrinterColumns": [*columns, age],
        }
        for version in kind.versions
    ]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": kind.name,
                "plural": kind.plural,
                "shortNames": _SHORT_NAMES.get(name, []),
            },
            "versions": versions,
        },
    }
