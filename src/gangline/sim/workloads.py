"""What a set of manifests would put in a cluster, after the API server's defaults."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.batch import JobObject, JobStatus
from gangline.dialects.budget import BudgetObject, read_budget
from gangline.dialects.dialect import checked_size
from gangline.dialects.fake import lifetime
from gangline.dialects.objects import (
    NODE,
    Fields,
    Kind,
    Metadata,
    Object,
    PodObject,
    PodSpec,
    PriorityClassObject,
    Quantities,
    TolerationSpec,
)
from gangline.dialects.queue import NativeQueue
from gangline.dialects.reader import KINDS
from gangline.dialects.rules import QUEUE_DIALECTS, RULE_KINDS
from gangline.dialects.store import Store
from gangline.errors import InputError
from gangline.inputs.documents import Document
from gangline.sim.mistakes import likely_mistakes, queue_mistakes, would_matter

MAX_PODS = 1_000_000

_KINDS = {(kind.api_version, kind.name): kind for kind in KINDS if kind is not NODE}
_REPLICATED = {("apps/v1", name) for name in ("Deployment", "ReplicaSet", "StatefulSet")}


class Template(Fields):
    spec: PodSpec
    metadata: Metadata = field(default_factory=Metadata)


class _Replicated(Fields):
    template: Template
    replicas: int = 1


class _Overhead(Fields):
    pod_fixed: Quantities = {}


class _Scheduling(Fields):
    node_selector: dict[str, str] = {}
    tolerations: tuple[TolerationSpec, ...] = ()


class _RuntimeClass(Object):
    overhead: _Overhead = field(default_factory=_Overhead)
    scheduling: _Scheduling = field(default_factory=_Scheduling)


@dataclass(slots=True)
class Workload:
    """A document that makes pods: a Pod, a Job, or something with replicas."""

    document: Document
    owner: Object
    template: Template
    at_once: int = 1
    in_all: int = 1
    made: int = 0
    made_again: int = 0


class Contents:
    def __init__(self, documents: Iterable[Document]) -> None:
        self.objects: list[tuple[Kind, Object]] = []
        self.workloads: list[Workload] = []
        self.notes: list[str] = []
        self.documents: dict[tuple[str, str, str, str], Document] = {}
        """By API version, kind, namespace and name."""
        self._priorities = {
            "system-cluster-critical": 2 * 10**9,
            "system-node-critical": 2000001000,
        }
        self._polite: set[str] = set()
        """The priority classes that never preempt."""
        self._runtimes: dict[str, _RuntimeClass] = {}
        for document in documents:
            self._add(document)
        pods = 0
        for workload in self.workloads:
            pods += workload.in_all
            for mistake in likely_mistakes(workload.document.data):
                self._note(workload.document, mistake)
            try:
                _check(workload, pods)
                workload.template = replace(workload.template, spec=self._admit(workload))
            except InputError as error:
                raise workload.document.error(str(error), error.value) from error

    def _add(self, document: Document) -> None:
        version, name = (str(document.data.get(key, "")) for key in ("apiVersion", "kind"))
        if not version or not name:
            raise document.error("it needs an apiVersion and a kind")
        kind = _KINDS.get((version, name))
        if kind and (not kind.only or document.title == f"{name} {kind.only}"):
            self._add_object(document, kind)
        elif (version, name) in _REPLICATED:
            owner = self._identify(document, document.convert(Object), namespaced=True)
            spec = document.convert(_Replicated, "spec")
            pods = spec.replicas
            self.workloads.append(Workload(document, owner, spec.template, pods, pods))
        elif name == "RuntimeClass":
            runtime = document.convert(_RuntimeClass)
            self._runtimes[runtime.metadata.name] = runtime
        elif name == "Node":
            self._note(document, "is left out: nodes come from --cluster")
        elif would_matter(version, name) or _has_pods(document.data.get("spec")):
            self._note(document, f"is left out: the simulator does not read {version} {name}")

    def _add_object(self, document: Document, kind: Kind) -> None:
        item = self._identify(document, document.convert(kind.fields), namespaced=kind.namespaced)
        if isinstance(item, PodObject):
            if item.status.phase not in ("Succeeded", "Failed"):
                template = Template(metadata=item.metadata, spec=item.spec)
                self.workloads.append(Workload(document, item, template))
            return
        if isinstance(item, JobObject):
            item, spec = replace(item, status=JobStatus()), item.spec
            in_all = spec.parallelism if spec.completions is None else spec.completions
            template = document.convert(Template, "spec", "template")
            if spec.suspend:
                self._note(document, "is suspended, so it makes no pods")
            else:
                at_once = min(spec.parallelism, in_all)
                self.workloads.append(Workload(document, item, template, at_once, in_all))
        elif isinstance(item, PriorityClassObject):
            self._priorities[item.metadata.name] = item.value
            if item.global_default:
                self._priorities[""] = item.value
            if item.preemption_policy == "Never":
                self._polite |= {item.metadata.name, *[""] * item.global_default}
        elif kind in RULE_KINDS:
            _check_rule(document, kind, item)
            for mistake in queue_mistakes(document.data) if kind is NativeQueue.kind else ():
                self._note(document, mistake)
        self.objects.append((kind, item))

    def _identify(self, document: Document, item: Object, *, namespaced: bool) -> Object:
        """Give the object a name, a namespace, a UID, and an age that follows the files' order."""
        meta, number = item.metadata, len(self.documents)
        prefix = document.data["metadata"].get("generateName")
        if not meta.name and not prefix:
            raise document.error("it needs a metadata.name")
        name = meta.name or f"{prefix}{number}"
        namespace = (meta.namespace or "default") if namespaced else ""
        identity = document.data["apiVersion"], document.data["kind"], namespace, name
        first = self.documents.setdefault(identity, document)
        if first is not document and (first.data != document.data or _has_pods(document.data)):
            raise document.error(f"it is defined at {first.place()} too; rename one", name)
        created = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=number)
        meta = replace(meta, name=name, namespace=namespace, uid=f"m{number}")
        return replace(item, metadata=replace(meta, creation_timestamp=created))

    def _admit(self, workload: Workload) -> PodSpec:
        """Apply the pod's PriorityClass and RuntimeClass, as admission does."""
        spec = workload.template.spec
        if spec.priority is None:
            if spec.priority_class_name and spec.priority_class_name not in self._priorities:
                missing = f"PriorityClass {spec.priority_class_name}"
                self._note(workload.document, f"gets priority 0: {missing} is not in the files")
            spec = replace(spec, priority=self._priorities.get(spec.priority_class_name, 0))
        if spec.priority_class_name in self._polite:
            spec = replace(spec, preemption_policy="Never")
        if runtime := self._runtimes.get(spec.runtime_class_name):
            spec = replace(
                spec,
                overhead=runtime.overhead.pod_fixed,
                node_selector=spec.node_selector | runtime.scheduling.node_selector,
                tolerations=spec.tolerations + runtime.scheduling.tolerations,
            )
        return spec

    def _note(self, document: Document, text: str) -> None:
        self.notes.append(f"{document.place()}: {document.title} {text}")


def _check(workload: Workload, pods_so_far: int) -> None:
    template = workload.template
    if not template.spec.containers:
        raise InputError("its pods have no containers; check the indentation")
    if workload.at_once < 0:
        raise InputError("a number of pods cannot be negative", value=workload.at_once)
    checked_size(workload.at_once)
    if pods_so_far > MAX_PODS:
        raise InputError(f"this passes {MAX_PODS:,} pods in all; use fewer", value=workload.in_all)
    lifetime(PodObject(metadata=template.metadata, spec=template.spec))


def _check_rule(document: Document, kind: Kind, item: Object) -> None:
    """What `serve` reports in the object's status is, in a file, an error with a line."""
    try:
        if isinstance(item, BudgetObject):
            read_budget(item)
        for dialect in QUEUE_DIALECTS:
            if dialect.kind is kind:
                dialect.read(item, Store())
    except InputError as error:
        raise document.error(str(error), error.value) from error


def _has_pods(data: object) -> bool:
    if isinstance(data, dict):
        return "containers" in data or "runtimeRef" in data or any(map(_has_pods, data.values()))
    return isinstance(data, list) and any(map(_has_pods, data))
