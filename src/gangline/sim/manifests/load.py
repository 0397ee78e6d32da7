"""What a set of manifests would put in a cluster, after the API server's admission."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace as amended
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from msgspec import convert
from msgspec.structs import replace

from gangline.dialects.core.disruption_budget import BudgetObject, read_budget
from gangline.dialects.core.keys import SCHEDULER_NAME
from gangline.dialects.core.limit_range import LimitRangeObject
from gangline.dialects.core.objects import (
    NODE,
    PRIORITY_CLASS,
    Fields,
    Json,
    Kind,
    Metadata,
    Object,
    PriorityClassObject,
)
from gangline.dialects.core.parsing import checked_size
from gangline.dialects.core.pod_objects import POD, PodObject, Template
from gangline.dialects.core.resource_quota import QuotaObject, QuotaStatus
from gangline.dialects.core.store import Store
from gangline.dialects.dra.objects import TEMPLATE, TemplateObject
from gangline.dialects.fake.activity import idle_after
from gangline.dialects.fake.domains import DOMAIN, DomainObject, claim_template
from gangline.dialects.fake.pods import lifetime
from gangline.dialects.framework.job import JobDialect, Outline, PodSet
from gangline.dialects.framework.notice import Level, Notice
from gangline.dialects.jobs.leader_worker_set import SetObject, group_outline
from gangline.dialects.jobs.wrappers import unwrapped
from gangline.dialects.pods.templates import tolerating_its_resources
from gangline.dialects.reader.notices import notices_on, notices_on_template
from gangline.dialects.reader.owners import is_queued
from gangline.dialects.registry import OWNER_KINDS, QUEUES, kind_of
from gangline.dialects.schedulers.kueue.configuration import CONFIGURATION
from gangline.dialects.schedulers.kueue.configuration import KEY as CONFIGURATION_KEY
from gangline.dialects.schedulers.kueue.workload import WORKLOAD
from gangline.dialects.schedulers.yunikorn import config as yunikorn
from gangline.dialects.webhook.mutation import mutated
from gangline.errors import InputError
from gangline.inputs.documents import Document, FileError
from gangline.sim.manifests.flows import with_jobs_for_flows
from gangline.sim.manifests.lint import is_pod_fragment, likely_mistakes, queue_mistakes, unread
from gangline.sim.manifests.operator import FakeOperator

MAX_PODS = 1_000_000
MAX_LABELS = 20_000_000
"""Each pod has its own copy of its template's labels."""

_REPLICATED = {("apps/v1", name) for name in ("Deployment", "ReplicaSet", "StatefulSet")}
_BUILT_IN = {"system-cluster-critical": 2 * 10**9, "system-node-critical": 2000001000}
_QUEUE_KINDS = {each.kind: each for each in QUEUES} | {yunikorn.DEFAULTS: QUEUES[-1]}


class Note(NamedTuple):
    """A notice about a manifest, with its file and line."""

    file: str
    line: int
    level: Level
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


class _Replicated(Fields):
    """The spec of a Deployment, ReplicaSet or StatefulSet."""

    template: Template
    replicas: int = 1


class LoadedManifests:
    """The objects that a set of manifests would create, an operator for each job, and notes."""

    def __init__(self, documents: Iterable[Document], *, goes_on: bool = False) -> None:
        """With `goes_on`, an object that cannot be read is noted as refused, and left out."""
        self.objects: list[tuple[Kind, Object]] = []
        self.operators: list[FakeOperator] = []
        self.notes: list[Note] = []
        self.documents: dict[str, Document] = {}
        """Each object's document, by the UID that the object is given."""
        self.domains: list[DomainObject] = []
        self._goes_on = goes_on
        self._pods = self._labels = 0
        self.store = Store()
        self._names: dict[tuple[str, str, str, str], str] = {}
        self._replaced: set[str] = set()
        for name, value in _BUILT_IN.items():
            self._keep(
                PRIORITY_CLASS, PriorityClassObject(metadata=Metadata(name=name), value=value)
            )
        # Jobs are read last, so that the order of the files does not matter.
        jobs: deque[tuple[Document, Callable[[], None]]] = deque()
        for document in with_jobs_for_flows(documents, self.blaming, self.note):
            with self.blaming(document):
                jobs += self._classify(_as_object(document))
        for domain in self.domains:  # A dump of a cluster has the template too.
            template = domain.metadata.namespace, domain.template_name
            if not self.store.get(TEMPLATE, template, TemplateObject):
                self._keep(TEMPLATE, convert(claim_template(domain), TemplateObject))
        while jobs:
            document, add = jobs.popleft()  # Adding a job copies its data, and frees the original.
            if document.data["metadata"]["uid"] not in self._replaced:
                with self.blaming(document):
                    add()

    def note(self, document: Document, notice: Notice) -> None:
        message = f"{document.title} {notice.message}".strip()
        self.notes.append(Note(str(document.path), document.line(notice.at), notice.level, message))

    @contextmanager
    def blaming(self, document: Document) -> Iterator[None]:
        """Give any InputError this document's file and line. With `goes_on`, only note it."""
        try:
            yield
        except InputError as error:
            found = (
                error if isinstance(error, FileError) else document.error(str(error), error.value)
            )
            if not self._goes_on:
                raise found from error.__cause__
            self.notes.append(Note(str(found.path), found.line, Level.REFUSED, found.problem))

    def _classify(self, document: Document) -> Iterator[tuple[Document, Callable[[], None]]]:
        """Take in one document. For a job, yield a function that adds it later instead."""
        version, name = (str(document.data.get(key, "")) for key in ("apiVersion", "kind"))
        if not version and not name and self._goes_on:
            self.note(document, Notice("this is not a Kubernetes object", level=Level.NOTE))
            return
        if not version or not name:
            raise InputError("it needs an apiVersion and a kind")
        kind = kind_of(version, name, document.title.removeprefix(f"{name} "))
        kind = None if (version, name) in _REPLICATED else kind  # No file scales or edits these.
        if (version, name) == (DOMAIN.api_version, DOMAIN.name):
            self.domains.append(self._identified(document, DOMAIN).convert(DomainObject))
        elif is_pod_fragment(document.data):
            fragment = "is left out: with no name and no containers, it is only part of a pod"
            self.note(document, Notice(fragment, level=Level.NOTE))
        elif kind is NODE:
            if not self._goes_on:
                self.note(document, Notice("is left out: nodes come from --cluster"))
        elif not kind and (version, name) not in _REPLICATED:
            for notice in unread(document.data):
                self.note(document, notice)
        else:
            document = self._identified(document, kind)
            dialect = OWNER_KINDS.get(kind) if kind else None
            if (
                kind in (None, POD)
                or isinstance(dialect, JobDialect)
                or (kind and kind.fields is SetObject)
            ):
                yield document, lambda: self._add_job(document, kind)
            elif kind:
                self._add_object(document, kind)

    def _add_object(self, document: Document, kind: Kind) -> None:
        item = document.convert(kind.fields)
        if isinstance(item, BudgetObject):
            read_budget(item)
        if isinstance(item, LimitRangeObject):
            item.check()
        if isinstance(item, QuotaObject):
            item.read(item.spec.hard)
            item = replace(item, status=QuotaStatus())  # The pods that it counts are not here.
            held = "holds back only Volcano Jobs and queued jobs here, and not plain pods"
            self.note(document, Notice(held, kind.name, Level.NOTE))
        if kind is WORKLOAD:
            self.note(
                document, Notice("is left out: a gang is read from its job", kind.name, Level.NOTE)
            )
        if dialect := _QUEUE_KINDS.get(kind):
            list(dialect.read(item, self.store))
        for notice in (*queue_mistakes(kind, document.data), *notices_on(kind, item)):
            self.note(document, notice)
        self._keep(kind, item)

    def _add_job(self, document: Document, kind: Kind | None) -> None:
        # The types are checked first, since the search for mistakes relies on them.
        if kind:
            document.convert(kind.fields)
        else:
            document.convert(_Replicated, "spec")
        notices = list(likely_mistakes(document.data))
        data = mutated(document.data | {"status": {}}, self.store, [SCHEDULER_NAME])
        is_over = kind is POD and document.data.get("status", {}).get("phase") in (
            "Succeeded",
            "Failed",
        )
        document = amended(document, data=data)
        item = document.convert(kind.fields if kind else Object)
        self.documents[item.metadata.uid] = document
        dialect = OWNER_KINDS.get(kind) if kind else None
        job = dialect if isinstance(dialect, JobDialect) else None
        outlines = [] if is_over else list(self._outlines(document, item, job))
        notices += notices_on(kind, item)
        for outline in outlines[:1]:
            for pods in outline.sets:
                notices += (
                    *notices_on_template(pods.template),
                    *self._class_notices(pods.template),
                )
        if job and job.is_suspended(item) and not is_queued(item, self.store):
            notices.append(Notice("is suspended, so it makes no pods", "suspend", Level.NOTE))
        admitted = (self._admitted(each, item.metadata.namespace) for each in outlines)
        operators = [FakeOperator(document, item, job, each) for each in admitted]
        for notice in dict.fromkeys(notices):
            self.note(document, notice)
        if kind and kind is not POD:
            self._keep(kind, item)
        self.operators += operators

    def _outlines(
        self, document: Document, item: Object, job: JobDialect[Any] | None
    ) -> Iterator[Outline]:
        if job:
            yield job.outline(item, self.store)
        elif isinstance(item, SetObject):
            checked_size(checked_size(item.spec.replicas) * item.spec.leader_worker_template.size)
            yield from (group_outline(item, str(group)) for group in range(item.spec.replicas))
        elif isinstance(item, PodObject):
            yield Outline((PodSet("", Template(metadata=item.metadata, spec=item.spec), 1),))
        else:
            spec = document.convert(_Replicated, "spec")
            yield Outline((PodSet("", spec.template, spec.replicas),))

    def _admitted(self, outline: Outline, namespace: str) -> Outline:
        """Give each pod what admission would, as far as the files tell."""
        checked_size(sum(checked_size(each.count) for each in outline.sets))
        sets = []
        for pods in outline.sets:
            spec = self.store.defaulted(self.store.admitted(pods.template.spec), namespace)
            spec = tolerating_its_resources(spec)
            in_all = pods.in_all or pods.count
            if not spec.containers:
                raise InputError("its pods have no containers; check the indentation")
            if self._pods + in_all > MAX_PODS:
                raise InputError(f"this passes {MAX_PODS:,} pods in all; use fewer", value=in_all)
            labels = self._labels + pods.count * len(pods.template.metadata.labels)
            if labels > MAX_LABELS:
                raise InputError(f"its pods pass {MAX_LABELS:,} labels in all; use fewer")
            self._pods, self._labels = self._pods + in_all, labels
            lifetime(PodObject(metadata=pods.template.metadata, spec=spec))
            idle_after(pods.template.metadata.annotations)
            sets.append(replace(pods, template=replace(pods.template, spec=spec)))
        return replace(outline, sets=tuple(sets))

    def _class_notices(self, template: Template) -> Iterator[Notice]:
        name = template.spec.priority_class_name
        if name and template.spec.priority is None and not self.store.priority_class(name):
            missing = f"PriorityClass {name} is not in the files"
            yield Notice(f"gets priority 0: {missing}", name, Level.NOTE)

    def _keep(self, kind: Kind, item: Object) -> None:
        self.store.put(kind, item)
        self.objects.append((kind, item))

    def _identified(self, document: Document, kind: Kind | None) -> Document:
        """Give the object a name, a namespace, a UID, and an age that follows the files' order."""
        data = document.data
        number = len(self.documents)
        meta = document.convert(Object).metadata
        prefix = data["metadata"].get("generateName")
        if not meta.name and not prefix:
            raise InputError("it needs a metadata.name")
        name, namespace = meta.name or f"{prefix}{number}", meta.namespace or _home(kind)
        namespace = namespace if not kind or kind.namespaced else ""
        identity = data["apiVersion"].rpartition("/")[0], data["kind"], namespace, name
        uid = f"m{number}"
        earlier = self._names.get(identity, "")
        first = self.documents.get(earlier, document)
        # An exact repeat is harmless, unless it describes pods, which would be made twice.
        if first is not document and (first.data != data or _has_containers(data)):
            if not self._goes_on or first.path == document.path:
                raise InputError(f"it is defined at {first.place()} too; rename one", value=name)
            self.note(document, Notice(f"replaces the one at {first.place()}", name, Level.NOTE))
            self._replaced.add(earlier)
        created = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=number)
        own = {"name": name, "namespace": namespace, "uid": uid}
        metadata: Json = data["metadata"] | own | {"creationTimestamp": created.isoformat()}
        metadata.pop("ownerReferences", None)
        self._names[identity] = uid
        self.documents[uid] = document
        return amended(document, data=data | {"metadata": metadata}, alias=document.title)


def _as_object(document: Document) -> Document:
    """The object that a document stands for.

    A wrapper stands for the job that it makes, and a scheduler's bare settings for their ConfigMap.
    """
    data = document.data
    if job := unwrapped(data):
        return document.standing_for(*job)
    if str(data.get("apiVersion")).startswith("config.kueue.x-k8s.io/"):
        name, key = CONFIGURATION.only, CONFIGURATION_KEY
    elif "kind" not in data and ("partitions" in data or yunikorn.KEY in data):
        name, key = yunikorn.CONFIGS.only, yunikorn.KEY
    else:
        return document
    text = data.get(key) or json.dumps(data, ensure_ascii=False)
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    return amended(document, data=config_map | {"data": {key: text}})


def _has_containers(data: object) -> bool:
    """Whether there is a `containers` field at any depth."""
    if isinstance(data, dict):
        return "containers" in data or any(map(_has_containers, data.values()))
    return isinstance(data, list) and any(map(_has_containers, data))


def _home(kind: Kind | None) -> str:
    """The namespace of an object that names none."""
    return (kind.within or "kube-system") if kind and kind.only else "default"
