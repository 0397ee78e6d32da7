"""How to tell that another scheduler, or a controller whose work we can do, is alive."""

from collections.abc import Container, Iterable, Iterator
from datetime import datetime
from enum import StrEnum, auto
from typing import NamedTuple

from msgspec import field

from gangline.dialects.core.objects import DEFAULT_SCHEDULER, Fields, Json, Kind, Object, is_home
from gangline.dialects.core.pod_objects import PodObject
from gangline.dialects.schedulers.kueue.configuration import OPENSHIFT_HOME
from gangline.dialects.schedulers.kueue.objects import CONTROLLER as KUEUE
from gangline.dialects.schedulers.volcano.spec import CONTROLLER as VOLCANO_CONTROLLER


class OtherScheduler(NamedTuple):
    """A scheduler or controller of another project, and the signs that it is running."""

    name: str
    """The name that it goes by: for a scheduler, its pods' `schedulerName`."""
    project: str
    leases: tuple[str, ...]
    label: tuple[str, str] | None
    """A label of its own pods, since several are installed with no leader election."""
    effect: str = "it and Gangline both bind the pods that name it; stop one of them"
    other_homes: tuple[str, ...] = ()
    """Where distributions install it. Their ordinary users cannot make such a namespace."""

    def is_at_home(self, namespace: str) -> bool:
        return is_home(namespace, self.project) or namespace in self.other_homes


class KueueJobs(StrEnum):
    """Whether to admit the jobs that have Kueue's label."""

    AUTO = auto()
    """Only while there is no sign of Kueue."""
    TAKE = auto()
    LEAVE = auto()


KUEUE_CONTROLLER = OtherScheduler(
    KUEUE,
    "kueue",
    ("c1f6bfd2.kueue.x-k8s.io",),
    ("app.kubernetes.io/name", "kueue"),
    "the jobs that have its label are left to it",
    (OPENSHIFT_HOME,),
)


OTHER_SCHEDULERS = (
    OtherScheduler(DEFAULT_SCHEDULER, "kube", ("kube-scheduler",), None, "its pods are left to it"),
    OtherScheduler("volcano", "volcano", ("volcano", "vc-scheduler"), ("app", "volcano-scheduler")),
    OtherScheduler("yunikorn", "yunikorn", (), ("component", "yunikorn-scheduler")),
    OtherScheduler(
        "kai-scheduler", "kai-scheduler", ("kai-scheduler",), ("app", "kai-scheduler-default")
    ),
    OtherScheduler(
        VOLCANO_CONTROLLER,
        "volcano",
        ("vc-controller-manager",),
        ("app", "volcano-controller"),
        "Volcano's Jobs are left to it",
    ),
    KUEUE_CONTROLLER,
)


CONTROLLERS = (VOLCANO_CONTROLLER, KUEUE)


class LeaseSpec(Fields):
    """A Lease's `spec`."""

    holder_identity: str = ""
    renew_time: datetime | None = None
    lease_duration_seconds: int = 15


class LeaseObject(Object):
    """A Lease."""

    spec: LeaseSpec = field(default_factory=LeaseSpec)


LEASE = Kind("coordination.k8s.io/v1", "Lease", "leases", LeaseObject, optional=True)
NOT_HEARTBEATS = {"fieldSelector": "metadata.namespace!=kube-node-lease"}


class WebhooksObject(Object):
    """A MutatingWebhookConfiguration or a ValidatingWebhookConfiguration."""

    webhooks: tuple[Json, ...] = ()

    @property
    def essence(self) -> list[Json]:
        """The webhooks without their addresses and certificates, which are renewed often."""
        return [each | {"clientConfig": None} for each in self.webhooks]


WEBHOOK_KINDS = tuple(
    Kind(
        "admissionregistration.k8s.io/v1",
        name,
        f"{name.lower()}s",
        WebhooksObject,
        namespaced=False,
        optional=True,
        is_extra=True,
    )
    for name in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
_KUEUES_CONFIGURATIONS = (
    "kueue-mutating-webhook-configuration",
    "kueue-validating-webhook-configuration",
)
# A chart's release gives a configuration its name, but not the webhooks in it.
KUEUES_WEBHOOKS = ("mclusterqueue.kb.io", "vclusterqueue.kb.io")


def is_kueues(configuration: Object) -> bool:
    """Whether Kueue installed these webhooks. They outlast its restarts, and take an admin."""
    webhooks = configuration.webhooks if isinstance(configuration, WebhooksObject) else ()
    has_its_name = configuration.metadata.name in _KUEUES_CONFIGURATIONS
    return has_its_name or any(each.get("name") in KUEUES_WEBHOOKS for each in webhooks)


def is_held(lease: Object, now: float) -> bool:
    if not (
        isinstance(lease, LeaseObject) and lease.spec.holder_identity and lease.spec.renew_time
    ):
        return False
    return lease.spec.renew_time.timestamp() + lease.spec.lease_duration_seconds > now


def holders(
    leases: Iterable[Object], our_names: Container[str], now: float
) -> Iterator[OtherScheduler]:
    for meta in (lease.metadata for lease in leases if is_held(lease, now)):
        known = [each for each in OTHER_SCHEDULERS if meta.name in each.leases]
        yield from (each for each in known if each.is_at_home(meta.namespace))
        if not known and meta.name in our_names:  # A lease is named after its scheduler.
            yield OtherScheduler(meta.name, "", (), None)


def scheduler_in(pod: PodObject) -> OtherScheduler | None:
    """The other scheduler or controller that this pod is running, if any."""
    meta = pod.metadata
    if meta.namespace not in _HOMES or pod.status.phase != "Running":
        return None
    for other in OTHER_SCHEDULERS:
        if other.label and other.label in meta.labels.items() and other.is_at_home(meta.namespace):
            return other
    return None


_HOMES = {
    name
    for each in OTHER_SCHEDULERS
    for name in (each.project, f"{each.project}-system", *each.other_homes)
}
