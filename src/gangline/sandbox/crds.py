"""CRDs for the kinds that Gangline reads: its own loose ones, and those in a user's files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml

from gangline.crd import QUEUE_CRD
from gangline.dialects.core.objects import Fields, Json, Kind, Object
from gangline.dialects.fake.domains import DOMAIN
from gangline.dialects.native.queue import NativeQueue
from gangline.dialects.registry import KINDS
from gangline.dialects.schedulers.kueue import provisioning
from gangline.dialects.schedulers.volcano.flows.objects import CRON_JOB, JOB_FLOW, JOB_TEMPLATE
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.volcano.spec import COMMAND
from gangline.errors import InputError
from gangline.inputs.documents import Document, read_documents
from gangline.sandbox.schemas import OPEN, schema_of

PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

_API_VERSION, _KIND = "apiextensions.k8s.io/v1", "CustomResourceDefinition"
# Kinds that people's manifests and tools use beside those that make up gangs and queues.
_COMPANIONS = (
    *(COMMAND, CRON_JOB, JOB_FLOW, JOB_TEMPLATE, provisioning.CONFIG),
    Kind("ray.io/v1", "RayService", "rayservices", Object, also=("v1alpha1",)),
    DOMAIN,
)
# Other groups under k8s.io are Kubernetes' own, or change what Gangline does by being there.
_SPARK = "sparkoperator.k8s.io"
_SHORT_NAMES = {
    "jobs.batch.volcano.sh": ["vcjob", "vj"],
    "podgroups.scheduling.volcano.sh": ["pg"],
    "queues.scheduling.volcano.sh": ["q"],
    "clusterqueues.kueue.x-k8s.io": ["cq"],
    "localqueues.kueue.x-k8s.io": ["lq"],
    "resourceflavors.kueue.x-k8s.io": ["rf"],
    "workloads.kueue.x-k8s.io": ["wl", "kwl"],
    "cronjobs.batch.volcano.sh": ["cronvcjob", "cronvj"],
    "jobflows.flow.volcano.sh": ["jf"],
    "jobtemplates.flow.volcano.sh": ["jt"],
    "sparkapplications.sparkoperator.k8s.io": ["sparkapp"],
    "appwrappers.workload.codeflare.dev": ["aw"],
    "leaderworkersets.leaderworkerset.x-k8s.io": ["lws"],
}
_WORKLOADS = {"Pending": ".status.pendingWorkloads", "Admitted": ".status.admittedWorkloads"}
_RUNNING = {"Running": ".status.running"}
_COUNTS = (*_WORKLOADS.values(), *_RUNNING.values())
_COLUMNS = {
    "jobs.batch.volcano.sh": {"Status": ".status.state.phase"} | _RUNNING,
    "jobflows.flow.volcano.sh": {"Status": ".status.state.phase"},
    "podgroups.scheduling.volcano.sh": {"Status": ".status.phase"} | _RUNNING,
    "clusterqueues.kueue.x-k8s.io": _WORKLOADS,
    "localqueues.kueue.x-k8s.io": _WORKLOADS,
    "workloads.kueue.x-k8s.io": {
        "Queue": ".spec.queueName",
        "Reserved in": ".status.admission.clusterQueue",
        "Admitted": ".status.conditions[?(@.type=='Admitted')].status",
        "Finished": ".status.conditions[?(@.type=='Finished')].status",
    },
}


class _Version(Fields):
    """One of a CRD's `spec.versions`."""

    name: str
    served: bool


class _Names(Fields):
    """A CRD's `spec.names`."""

    plural: str


class _Spec(Fields):
    """A CRD's `spec`, as far as is needed to find its objects."""

    group: str
    names: _Names
    versions: list[_Version]


def custom_kinds() -> list[Kind]:
    found: dict[str, Kind] = {}
    for kind in (*KINDS, *_COMPANIONS):
        if kind.group == _SPARK or ("." in kind.group and not kind.group.endswith(".k8s.io")):
            found.setdefault(kind.resource, kind)
    return list(found.values())


def definitions(*, checked: bool = False) -> Iterator[Json]:
    """Our CRDs. Unless `checked`, those of other projects' kinds take anything and add nothing."""
    for kind in custom_kinds():
        if kind is NativeQueue.kind:
            yield yaml.safe_load(QUEUE_CRD.read_text())
        else:
            yield _definition(kind, schema_of(kind.resource) if checked else OPEN)


def read_definitions(paths: Iterable[Path]) -> list[Json]:
    """The CRDs in these files and folders. Other objects there are passed over."""
    found: dict[str, Json] = {}
    for path in paths:
        documents = [each for each in read_documents([path]) if each.data.get("kind") == _KIND]
        if not documents:
            raise InputError(f"{path}: it has no {_KIND}; name the folder that holds them")
        for document in documents:
            crd = _installable(document)
            if found.setdefault(crd["metadata"]["name"], crd) != crd:
                raise document.error("an earlier file defines it differently; give only one")
    return list(found.values())


def _installable(document: Document) -> Json:
    """The CRD with no conversion webhook, since none could run, and no marks of another cluster."""
    if document.data.get("apiVersion") != _API_VERSION:
        raise document.error(f"its apiVersion must be {_API_VERSION}", "apiVersion")
    meta, spec = document.convert(Object).metadata, document.convert(_Spec, "spec")
    if meta.name != (name := f"{spec.names.plural}.{spec.group}"):
        raise document.error(f"its name must be {name}", meta.name)
    if not any(each.served for each in spec.versions):
        raise document.error("it serves no version", "versions")
    return {
        "apiVersion": _API_VERSION,
        "kind": _KIND,
        "metadata": {"name": name, "labels": meta.labels, "annotations": meta.annotations},
        "spec": document.data["spec"] | {"conversion": {"strategy": "None"}},
    }


def _definition(kind: Kind, schema: Json) -> Json:
    name = kind.resource
    columns = [
        {"name": title, "type": "integer" if path in _COUNTS else "string", "jsonPath": path}
        for title, path in _COLUMNS.get(name, {}).items()
    ]
    age = {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}
    versions = [
        {
            "name": version.partition("/")[2],
            "served": True,
            "storage": version == kind.api_version,
            "schema": {"openAPIV3Schema": schema},
            "subresources": {} if kind is Volcano.kind else {"status": {}},
            "additionalPrinterColumns": [*columns, age],
        }
        for version in kind.versions
    ]
    # The API server wants this mark on any CRD of a group under k8s.io.
    notes = {"api-approved.kubernetes.io": "unapproved, a stand-in"} if kind.group == _SPARK else {}
    return {
        "apiVersion": _API_VERSION,
        "kind": _KIND,
        "metadata": {"name": name, "annotations": notes},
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
