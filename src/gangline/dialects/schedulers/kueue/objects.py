"""Kueue's objects. Both served versions are read alike."""

import dataclasses
from typing import TypeAlias

from msgspec import field

from gangline.dialects.core.limits import Few
from gangline.dialects.core.objects import (
    Conditions,
    Fields,
    Kind,
    LabelSelector,
    Named,
    Object,
    TaintSpec,
)
from gangline.dialects.framework.queue import WithStatus
from gangline.dialects.pods.marks import Toleration

PREFIX = "kueue.x-k8s.io/"
CONTROLLER = "kueue"

Quantity: TypeAlias = str | int | float


class ResourceQuota(Fields):
    """The quota of one resource, among the `resources` of a resource group's flavor."""

    name: str
    nominal_quota: Quantity = 0
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class FlavorQuota(Fields):
    """One of a resource group's `flavors`."""

    name: str
    resources: Few[ResourceQuota] = ()


class ResourceGroup(Fields):
    """One of the `spec.resourceGroups` of a ClusterQueue or a Cohort."""

    covered_resources: Few[str] = ()
    flavors: Few[FlavorQuota] = ()


class FairSharing(Fields):
    """The `spec.fairSharing` of a ClusterQueue, a Cohort or a LocalQueue."""

    weight: Quantity = 1


class Borrowing(Fields):
    """A ClusterQueue's `spec.preemption.borrowWithinCohort`."""

    policy: str = "Never"
    max_priority_threshold: int | None = None


class Preemption(Fields):
    """A ClusterQueue's `spec.preemption`."""

    within_cluster_queue: str = "Never"
    reclaim_within_cohort: str = "Never"
    borrow_within_cohort: Borrowing = field(default_factory=Borrowing)


class Fungibility(Fields):
    """A ClusterQueue's `spec.flavorFungibility`."""

    when_can_borrow: str = ""
    when_can_preempt: str = ""


class CheckRule(Fields):
    """One of the `admissionChecks` of a strategy. With no flavors, it is for all."""

    name: str
    on_flavors: Few[str] = ()


class Checks(Fields):
    """A ClusterQueue's `spec.admissionChecksStrategy`."""

    admission_checks: Few[CheckRule] = ()


class QuotaSpec(Fields):
    """The fields that a ClusterQueue's `spec` and a Cohort's have in common."""

    resource_groups: Few[ResourceGroup] = ()
    fair_sharing: FairSharing = field(default_factory=FairSharing)


class ClusterQueueSpec(QuotaSpec):
    """A ClusterQueue's `spec`."""

    cohort_name: str = ""
    cohort: str = ""
    namespace_selector: LabelSelector | None = None
    queueing_strategy: str = "BestEffortFIFO"
    preemption: Preemption = field(default_factory=Preemption)
    flavor_fungibility: Fungibility = field(default_factory=Fungibility)
    stop_policy: str = "None"
    admission_checks: Few[str] = ()
    admission_checks_strategy: Checks = field(default_factory=Checks)
    concurrent_admission_policy: Fields | None = None

    @property
    def parent(self) -> str:
        return self.cohort_name or self.cohort

    @property
    def checks(self) -> tuple[CheckRule, ...]:
        for_all = (CheckRule(name=name) for name in self.admission_checks)
        return *for_all, *self.admission_checks_strategy.admission_checks


class ClusterQueueObject(WithStatus):
    """A ClusterQueue."""

    spec: ClusterQueueSpec = field(default_factory=ClusterQueueSpec)


class CohortSpec(QuotaSpec):
    """A Cohort's `spec`."""

    parent_name: str = ""
    parent: str = ""


class CohortObject(WithStatus):
    """A Cohort."""

    spec: CohortSpec = field(default_factory=CohortSpec)


class LocalQueueSpec(Fields):
    """A LocalQueue's `spec`."""

    cluster_queue: str = ""
    stop_policy: str = "None"
    fair_sharing: FairSharing = field(default_factory=FairSharing)


class LocalQueueObject(WithStatus):
    """A LocalQueue."""

    spec: LocalQueueSpec = field(default_factory=LocalQueueSpec)


class FlavorSpec(Fields):
    """A ResourceFlavor's `spec`."""

    node_labels: dict[str, str] = {}
    node_taints: Few[TaintSpec] = ()
    tolerations: Few[Toleration] = ()
    topology_name: str = ""


class FlavorObject(Object):
    """A ResourceFlavor."""

    spec: FlavorSpec = field(default_factory=FlavorSpec)


class PriorityObject(Object):
    """A WorkloadPriorityClass."""

    value: int


class CheckSpec(Fields):
    """An AdmissionCheck's `spec`."""

    controller_name: str = ""
    parameters: Named | None = None


class CheckObject(Object):
    """An AdmissionCheck."""

    spec: CheckSpec = field(default_factory=CheckSpec)
    status: Conditions = field(default_factory=Conditions)


def kueue_kind(
    name: str, plural: str, fields: type[Object], *also: str, namespaced: bool = False
) -> Kind:
    version = f"{PREFIX}v1beta2"
    return Kind(version, name, plural, fields, namespaced, optional=True, also=("v1beta1", *also))


CLUSTER_QUEUE = kueue_kind("ClusterQueue", "clusterqueues", ClusterQueueObject)
LOCAL_QUEUE = kueue_kind("LocalQueue", "localqueues", LocalQueueObject, namespaced=True)
COHORT = kueue_kind("Cohort", "cohorts", CohortObject, "v1alpha1")
FLAVOR = kueue_kind("ResourceFlavor", "resourceflavors", FlavorObject)
PRIORITY = kueue_kind("WorkloadPriorityClass", "workloadpriorityclasses", PriorityObject)
CHECK = dataclasses.replace(
    kueue_kind("AdmissionCheck", "admissionchecks", CheckObject), is_extra=True
)
