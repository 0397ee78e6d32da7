"""AppWrapper, which makes any objects as one job. All of their pods are one gang."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import field
from msgspec.structs import replace

from gangline.data import without_nulls
from gangline.dialects.core.limits import MOST_ROLES, Few, at_most, check_depth
from gangline.dialects.core.objects import Conditions, Fields, Json, Kind, Metadata, Object
from gangline.dialects.core.pod_objects import Template
from gangline.dialects.core.store import Store
from gangline.dialects.framework.job import JobDialect, Outcome, Outline, PodSet
from gangline.dialects.jobs.leader_worker_set import is_leader
from gangline.errors import InputError

_NAME = "workload.codeflare.dev/appwrapper"
_POD_SET = "kueue.x-k8s.io/podset"
_STEP = re.compile(r"\.([^.\[]+)|\[([0-9]{1,9})\]")
_PATH = re.compile(f"template(?:{_STEP.pattern})*")
_REPLICATED = (("apps/v1", "Deployment"), ("apps/v1", "StatefulSet"))

_Read = TypeVar("_Read")


class Declared(Fields):
    """One of a component's `podSets`."""

    path: str
    replicas: int = 1


class Component(Fields):
    """One of an AppWrapper's `spec.components`."""

    template: Json
    pod_sets: Few[Declared] = ()


class Spec(Fields):
    """An AppWrapper's `spec`."""

    components: Few[Component] = ()
    suspend: bool = False


class Status(Conditions):
    """An AppWrapper's `status`."""

    phase: str = ""


class WrapperObject(Object):
    """An AppWrapper."""

    spec: Spec
    status: Status = field(default_factory=Status)


class Naming(Fields):
    """The `metadata` of a component, as far as it names the component's pods."""

    name: str = ""
    generate_name: str = ""


class Wrapped(Fields):
    """What a component's `template` has, whatever its kind."""

    api_version: str = ""
    kind: str = ""
    metadata: Naming = field(default_factory=Naming)


class _Part(NamedTuple):
    """A component, read as a job of its own."""

    prefix: str
    """How the names of its pods begin."""
    dialect: JobDialect[Any] | None
    outline: Outline
    names: dict[str, str]
    """What each of its roles is called in the wrapper."""

    def likeness(self, pods: PodSet, pod: Metadata) -> tuple[int, bool, int, bool]:
        """How surely the pod is one of the set. Nothing on a pod names its set outright."""
        by_name = len(self.prefix) if f"{pod.name}-".startswith(self.prefix) else 0
        by_role = self.dialect.role(pod) == pods.role if self.dialect else True
        labels = pods.template.metadata.labels
        by_labels = len(labels) if labels.items() <= pod.labels.items() else -1
        leads = pods.role.endswith(".leaderTemplate")
        return by_name, by_role and (is_leader(pod) or not leads), by_labels, leads


class AppWrapper(JobDialect[WrapperObject]):
    """Reads an AppWrapper as one gang. Its roles are numbered after it, as Kueue's pod sets are."""

    name = "AppWrapper"
    kind = Kind("workload.codeflare.dev/v1beta2", name, "appwrappers", WrapperObject, optional=True)
    name_label = _NAME  # A Deployment's pods, say, have no chain of jobs above them.
    takes_marks = False

    def __init__(self, jobs: Iterable[JobDialect[Any]]) -> None:
        """A component of one of these kinds is read by its dialect, which knows its stages."""
        self._jobs = {(v, each.kind.name): each for each in jobs for v in each.kind.versions}

    def outline(self, job: WrapperObject, store: Store) -> Outline:
        outlines = [_renamed(each, job.metadata.name) for each in self._parts(job, store)]
        if not any(each.sets for each in outlines):
            raise InputError("none of its components makes pods; list their podSets")
        return Outline(
            tuple(pods for each in outlines for pods in each.sets),
            minimum=sum(max(each.minimum, sum(s.needed for s in each.sets)) for each in outlines),
            queue=max(each.queue for each in outlines),
            priority_class=max(each.priority_class for each in outlines),
            ends_with=tuple(role for each in outlines for role in each.ends_with),
            blocker=next((each.blocker for each in outlines if each.blocker), None),
            localities=tuple(locality for each in outlines for locality in each.localities),
        )

    def role_in(self, job: WrapperObject, pod: Metadata, store: Store) -> str:
        try:
            parts = list(self._parts(job, store))
        except InputError:  # The gang says what is wrong.
            return ""
        likeness = {
            part.names[pods.role]: part.likeness(pods, pod)
            for part in parts
            for pods in part.outline.sets
        }
        if (marked := pod.labels.get(_POD_SET, "")) in likeness:
            return marked
        return max(likeness, key=likeness.__getitem__, default="")

    def is_suspended(self, job: WrapperObject) -> bool:
        return job.spec.suspend

    def has_stopped(self, job: WrapperObject) -> bool:
        return job.status.phase == "Suspended"

    def is_over(self, job: WrapperObject) -> bool:
        """A wrapper that has failed may keep its pods for a while, to be debugged."""
        is_cleared = job.status.phase == "Failed" and not job.status.is_("ResourcesDeployed")
        return is_cleared or job.status.phase == "Succeeded"

    def outcome(self, job: WrapperObject) -> Outcome:
        cause = next(
            (each.reason for each in job.status.conditions if each.type == "Unhealthy"), ""
        )
        has_failed = job.status.phase == "Failed"
        return Outcome(not has_failed, super().outcome(job).at, cause if has_failed else "")

    def _parts(self, job: WrapperObject, store: Store) -> Iterator[_Part]:
        roles = 0
        for component in job.spec.components:
            check_depth(component.template)
            data = without_nulls(component.template)
            wrapped = _read(data, Wrapped)
            name = wrapped.metadata.name
            if dialect := self._jobs.get((wrapped.api_version, wrapped.kind)):
                inner = _read({"metadata": {}} | data, dialect.kind.fields)
                inner.metadata.namespace = job.metadata.namespace
                outline = dialect.outline(inner, store)
            else:
                declared = component.pod_sets or _inferred(wrapped, data)
                outline = Outline(tuple(_pod_set(data, each) for each in declared))
            numbered = enumerate(outline.sets, roles)
            names = {pods.role: f"{job.metadata.name}-{number}" for number, pods in numbered}
            at_most(MOST_ROLES, roles := roles + len(outline.sets), "roles")
            yield _Part(
                f"{name}-" if name else wrapped.metadata.generate_name, dialect, outline, names
            )


def _inferred(wrapped: Wrapped, data: Json) -> tuple[Declared, ...]:
    if (wrapped.api_version, wrapped.kind) == ("v1", "Pod"):
        return (Declared(path="template"),)
    if (wrapped.api_version, wrapped.kind) in _REPLICATED:
        replicas = _read(_read(data.get("spec", {}), dict).get("replicas", 1), int)
        return (Declared(path="template.spec.template", replicas=replicas),)
    return ()


def _pod_set(data: Json, declared: Declared) -> PodSet:
    """The pods are late, since nothing tells in what order their controller makes them."""
    path = declared.path
    found: Any = data if _PATH.fullmatch(path) else None
    for key, index in _STEP.findall(path):
        if isinstance(found, list) and index and int(index) < len(found):
            found = found[int(index)]
        else:
            found = found.get(key) if isinstance(found, dict) else None
    if not (isinstance(found, dict) and "spec" in found):
        raise InputError(f"a component has no pod template at {path}", value=path)
    return PodSet(path, _read(found, Template), declared.replicas, is_late=True)


def _renamed(part: _Part, wrapper: str) -> Outline:
    """The part's outline, with the roles' names and the labels that they have in the wrapper."""
    outline = part.outline

    def renamed(roles: Iterable[str]) -> tuple[str, ...]:
        return tuple(part.names[each] for each in roles if each in part.names)

    sets = []
    for pods in outline.sets:
        role = part.names[pods.role]
        template = pods.template.labelled({_NAME: wrapper, _POD_SET: role})
        sets.append(replace(pods, role=role, template=template, after=renamed(pods.after)))
    return replace(
        outline,
        sets=tuple(sets),
        ends_with=renamed(outline.ends_with or part.names),
        localities=tuple(
            replace(each, roles=renamed(each.roles or part.names)) for each in outline.localities
        ),
    )


def _read(data: object, fields: type[_Read]) -> _Read:
    try:
        return msgspec.convert(data, fields)
    except msgspec.ValidationError as error:
        raise InputError(f"a component cannot be read: {error}") from error
