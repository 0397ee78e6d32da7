"""The admission check that asks an autoscaler for a job's nodes, by a ProvisioningRequest."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from gangline.dialects.autoscaling.requests import POD_TEMPLATE, PROVISIONING_REQUEST
from gangline.dialects.core.limits import Few
from gangline.dialects.core.objects import (
    Condition,
    Conditions,
    Fields,
    Json,
    Kind,
    Object,
    find_condition,
    timestamp,
)
from gangline.dialects.core.requests import sizes_in
from gangline.dialects.core.store import Store
from gangline.dialects.pods.marks import set_marks
from gangline.dialects.schedulers.kueue.configuration import Backoff
from gangline.dialects.schedulers.kueue.objects import PREFIX, CheckObject, kueue_kind
from gangline.dialects.schedulers.kueue.pods import MANAGED, flavor_marks
from gangline.dialects.schedulers.kueue.workload import (
    PENDING,
    READY,
    REJECTED,
    RETRY,
    WORKLOAD,
    CheckState,
    PodSetAssignment,
    PodSetUpdate,
    WorkloadObject,
    with_hash,
)
from gangline.dialects.schedulers.kueue.workload_spec import PROVISIONING_PARAMETER

CONTROLLER_NAME = PREFIX + "provisioning-request"
OURS = {"labelSelector": f"{MANAGED}=true"}

_LONGEST_NAME = 253


class RetryStrategy(Backoff):
    """A ProvisioningRequestConfig's `spec.retryStrategy`."""

    backoff_limit_count: int | None = 3
    backoff_max_seconds: int = 1800


class SelectorUpdate(Fields):
    """A node label that pods must select, whose value is one of the request's details."""

    key: str
    value_from_provisioning_class_detail: str


class Updates(Fields):
    """A ProvisioningRequestConfig's `spec.podSetUpdates`."""

    node_selector: Few[SelectorUpdate] = ()


class ConfigSpec(Fields):
    """A ProvisioningRequestConfig's `spec`."""

    provisioning_class_name: str = ""
    parameters: dict[str, str] = {}
    managed_resources: tuple[str, ...] = ()
    retry_strategy: RetryStrategy = field(default_factory=RetryStrategy)
    pod_set_updates: Updates = field(default_factory=Updates)


class ConfigObject(Object):
    """A ProvisioningRequestConfig."""

    spec: ConfigSpec = field(default_factory=ConfigSpec)


class RequestStatus(Conditions):
    """A ProvisioningRequest's `status`."""

    provisioning_class_details: dict[str, str] = {}


class RequestObject(Object):
    """A ProvisioningRequest."""

    status: RequestStatus = field(default_factory=RequestStatus)


CONFIG = dataclasses.replace(
    kueue_kind("ProvisioningRequestConfig", "provisioningrequestconfigs", ConfigObject),
    is_extra=True,
)
REQUEST = dataclasses.replace(
    PROVISIONING_REQUEST, fields=RequestObject, optional=True, is_extra=True, also=("v1beta1",)
)


class Attempt(NamedTuple):
    """One try to get the nodes for a Workload that has its quota."""

    workload: WorkloadObject
    check: CheckState
    config: ConfigSpec

    @property
    def number(self) -> int:
        return (self.check.retry_count or 0) + 1

    @property
    def name(self) -> str:
        """The name of the ProvisioningRequest."""
        return _short(f"{self.workload.metadata.name}-{self.check.name}-{self.number}")

    @property
    def pod_sets(self) -> list[PodSetAssignment]:
        """The sets that need nodes: those with any of the managed resources, or else all."""
        admission, managed = self.workload.status.admission, set(self.config.managed_resources)
        wanted = {
            each.name: each.count
            for each in self.workload.spec.pod_sets
            if not managed or any(managed & sizes.keys() for sizes in sizes_in(each.template.spec))
        }
        sets = (e for e in (admission.pod_set_assignments if admission else ()) if e.name in wanted)
        counted = (replace(e, count=wanted[e.name] if e.count is None else e.count) for e in sets)
        return [each for each in counted if each.count]

    def objects(self, whole: Json, version: str, store: Store) -> Iterator[tuple[Kind, Json]]:
        """A PodTemplate for each set, and then the request. `whole` is the whole Workload."""
        templates = {
            each.get("name", "main"): each["template"] for each in whole["spec"]["podSets"]
        }
        sets = []
        for each in self.pod_sets:
            template, name = templates[each.name], self.template_name(each.name)
            set_marks(template, flavor_marks(each.flavors.values(), store))
            for container in (
                *template["spec"].get("initContainers", ()),
                *template["spec"]["containers"],
            ):
                sizes = container.setdefault("resources", {})  # A template gets no such default.
                sizes["requests"] = sizes.get("limits", {}) | sizes.get("requests", {})
            yield POD_TEMPLATE, {"metadata": self._metadata(name), "template": template}
            sets.append({"podTemplateRef": {"name": name}, "count": each.count})
        own = {
            key.removeprefix(PROVISIONING_PARAMETER): value
            for key, value in self.workload.metadata.annotations.items()
            if key.startswith(PROVISIONING_PARAMETER)
        }
        spec = {
            "provisioningClassName": self.config.provisioning_class_name,
            "parameters": self.config.parameters | own,
            "podSets": sets,
        }
        head = {"apiVersion": version, "kind": REQUEST.name}
        yield REQUEST, head | {"metadata": self._metadata(self.name), "spec": spec}

    def template_name(self, pod_set: str) -> str:
        return _short(f"ppt-{self.name}-{pod_set}")

    def verdict(self, request: RequestObject | None, now: float) -> CheckState:
        """The check's state, going by what the autoscaler has answered."""
        check = self.check
        if check.state not in (PENDING, READY):
            return check
        if not self.pod_sets:
            return self._state(READY, "None of its pods needs nodes from this check", now)
        if not request:
            return check
        status = request.status

        def message(name: str) -> str:
            return (find_condition(status.conditions, name) or Condition()).message

        has_lapsed = status.is_("BookingExpired") and not self.workload.status.is_("Admitted")
        if status.is_("Failed") or (has_lapsed and not status.is_("CapacityRevoked")):
            why = message("Failed" if status.is_("Failed") else "BookingExpired")
            if not (retries := self.config.retry_strategy).allows(self.number):
                return self._state(REJECTED, why, now)
            retry = self._state(RETRY, why, now)
            return replace(retry, requeue_after_seconds=retries.pause(self.number))
        if status.is_("CapacityRevoked"):
            return self._state(REJECTED, message("CapacityRevoked"), now)
        if check.state == READY:
            return check
        if status.is_("Provisioned"):
            ready = self._state(READY, message("Provisioned"), now)
            return replace(ready, pod_set_updates=tuple(self._updates(status)))
        return self._state(PENDING, message("Provisioned"), now)

    def _state(self, state: str, message: str, now: float) -> CheckState:
        if state == self.check.state:
            return replace(self.check, message=message)
        return replace(
            self.check, state=state, message=message, last_transition_time=timestamp(now)
        )

    def _updates(self, status: RequestStatus) -> Iterator[PodSetUpdate]:
        notes = {
            f"{REQUEST.group}/consume-provisioning-request": self.name,
            f"{REQUEST.group}/provisioning-class-name": self.config.provisioning_class_name,
        }
        details = status.provisioning_class_details
        selector = {
            each.key: details[each.value_from_provisioning_class_detail]
            for each in self.config.pod_set_updates.node_selector
            if each.value_from_provisioning_class_detail in details
        }
        for each in self.pod_sets:
            yield PodSetUpdate(name=each.name, annotations=notes, node_selector=selector)

    def _metadata(self, name: str) -> Json:
        meta = self.workload.metadata
        owner = {"apiVersion": self.workload.api_version, "kind": WORKLOAD.name, "controller": True}
        references = [owner | {"name": meta.name, "uid": meta.uid}]
        return {"name": name, "labels": {MANAGED: "true"}, "ownerReferences": references}


def activity(check: CheckObject, problem: str, now: float) -> Json | None:
    """The patch, if one is needed, that shows whether one of our checks can be used."""
    shown = find_condition(check.status.conditions, "Active") or Condition()
    status, message = str(not problem), problem or "It makes ProvisioningRequests."
    if (shown.status, shown.message) == (status, message):
        return None
    reason = "BadParametersRef" if problem else "Active"
    condition = {"type": "Active", "status": status, "reason": reason, "message": message}
    return {"status": {"conditions": [condition | {"lastTransitionTime": timestamp(now)}]}}


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else with_hash(name, name)
