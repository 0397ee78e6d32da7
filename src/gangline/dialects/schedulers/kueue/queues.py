"""ClusterQueues and cohorts, as a tree whose meters are flavors of resources."""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from gangline.dialects.core.constraints import label_selector, node_rules
from gangline.dialects.core.nodes import read_taint
from gangline.dialects.core.objects import Json, Metadata, Object
from gangline.dialects.core.parsing import one_of
from gangline.dialects.core.pod_objects import PodSpec
from gangline.dialects.core.store import Store
from gangline.dialects.framework.notice import Level, Notice, approximated
from gangline.dialects.framework.queue import QueueDialect, read_amounts
from gangline.dialects.gpus.models import names_slices
from gangline.dialects.schedulers.kueue import status as shown
from gangline.dialects.schedulers.kueue.configuration import Configuration, read_configuration
from gangline.dialects.schedulers.kueue.objects import (
    CHECK,
    CLUSTER_QUEUE,
    COHORT,
    CONTROLLER,
    FLAVOR,
    LOCAL_QUEUE,
    CheckObject,
    ClusterQueueObject,
    ClusterQueueSpec,
    CohortObject,
    CohortSpec,
    FlavorObject,
    LocalQueueObject,
    Preemption,
    QuotaSpec,
)
from gangline.errors import InputError
from gangline.model.decisions import QueueStatus
from gangline.model.flavors import Flavor, FlavorGroup
from gangline.model.policy import Breakage, Ground, Order, Queue, Reach, State
from gangline.model.quantity import parse_milli
from gangline.model.quota import Charge, flavor_meter
from gangline.model.selectors import Effect, Scope

_STATES = {"None": State.OPEN, "Hold": State.HOLD, "HoldAndDrain": State.DRAIN}
_ORDERS = {"BestEffortFIFO": None, "StrictFIFO": Order.SINGLE_FILE}
_RECLAIM_MARGINS = {"Never": 0.0, "LowerPriority": -1.0, "Any": math.inf}
_PREEMPTS_OWN = {"Never": False, "LowerPriority": True, "LowerOrNewerEqualPriority": True}


class ClusterQueues(QueueDialect[ClusterQueueObject]):
    """Reads each ClusterQueue as a queue, whose parent is its cohort."""

    kind, controller = CLUSTER_QUEUE, CONTROLLER

    def read(self, item: ClusterQueueObject, store: Store) -> Iterator[Queue]:
        spec = item.spec
        queue = _with_quota(item.metadata.name, item.metadata, spec)
        if not spec.parent and (queue.borrowing_limit or queue.lending_limit):
            raise InputError("it limits borrowing or lending, and so needs a cohort")
        top = _cohort(_ancestry(spec.parent, store)[-1]) if spec.parent else queue.name
        settings = read_configuration(store)
        grounds, reach = _rights(spec.preemption, top, settings)
        breakage, problem = next(_missing(spec, store), (Breakage.INVALID, ""))
        yield replace(
            queue,
            parent=_cohort(spec.parent),
            cap={} if spec.parent else queue.guarantee,
            namespaces=Scope((), label_selector(spec.namespace_selector)),
            order=one_of(_ORDERS, spec.queueing_strategy),
            state=state_of(spec.stop_policy),
            grounds=grounds,
            reach=reach,
            menu=settings.menu(_flavor_groups(spec, store)),
            yields_share=settings.evicts_for_share,
            problem=problem,
            breakage=breakage,
        )

    def status(self, item: ClusterQueueObject, status: QueueStatus, now: float) -> Json:
        return shown.cluster_queue(item, status, now)

    def notices(self, item: ClusterQueueObject) -> Iterator[Notice]:
        spec = item.spec
        yield from _weight_notices(spec)
        if spec.preemption.within_cluster_queue == "LowerOrNewerEqualPriority":
            yield approximated("withinClusterQueue", "a job of equal priority is never evicted")
        if spec.flavor_fungibility.when_can_borrow == "TryNextFlavor":
            yield approximated(
                "whenCanBorrow", "the first flavor that fits is taken, borrowed or not"
            )
        if spec.flavor_fungibility.when_can_preempt in ("Preempt", "MayStopSearch"):
            yield approximated("whenCanPreempt", "every flavor is tried before any job is evicted")
        if spec.checks:
            passes = "has admission checks, which `serve` waits for and a simulation passes at once"
            yield Notice(passes, "admissionChecks", Level.NOTE)
        if spec.concurrent_admission_policy:
            yield approximated("concurrentAdmissionPolicy", "a running job keeps its flavor")


class Cohorts(QueueDialect[CohortObject]):
    """Reads each cohort as a parent queue. Naming a cohort makes it, even with no object."""

    kind, controller = COHORT, CONTROLLER

    def queues(self, store: Store) -> Iterator[Queue]:
        totals: dict[str, Counter[str]] = {}
        for item in (*store.all(CLUSTER_QUEUE), *store.all(COHORT)):
            if isinstance(item, ClusterQueueObject | CohortObject):
                is_member = isinstance(item, ClusterQueueObject)
                for name in _ancestry(item.spec.parent if is_member else item.metadata.name, store):
                    totals.setdefault(name, Counter()).update(self._brought_by(item, store))
        own = {queue.name: queue for queue in super().queues(store)}
        for name in map(_cohort, totals):
            queue = own.pop(name, Queue(name))
            total = totals[name.partition("/")[2]]
            yield replace(queue, guarantee=dict(total), cap={} if queue.parent else dict(total))
        yield from own.values()

    def read(self, item: CohortObject, store: Store) -> Iterator[Queue]:
        queue = _with_quota(self.queue_name(item), item.metadata, item.spec, lends_own=False)
        yield replace(queue, parent=_cohort(_parent(item.spec)))

    def _brought_by(self, item: ClusterQueueObject | CohortObject, store: Store) -> Charge:
        """The quota that a ClusterQueue or a Cohort adds to the cohorts above it.

        One that cannot be read adds none: it is in no cohort, so its lending limits would not hold.
        """
        try:
            if isinstance(item, CohortObject):
                return next(self.read(item, store)).guarantee
            return next(ClusterQueues().read(item, store)).guarantee
        except Exception:  # Its own queue has the problem.
            return {}

    def queue_name(self, item: Object) -> str:
        return _cohort(item.metadata.name)

    def status(self, item: CohortObject, status: QueueStatus, now: float) -> Json:
        return shown.fair_sharing(item.spec, status)

    def notices(self, item: CohortObject) -> Iterator[Notice]:
        return _weight_notices(item.spec)


class LocalQueues(QueueDialect[LocalQueueObject]):
    """Builds the status of LocalQueues. Each is no queue, but a submitter in its ClusterQueue."""

    kind, controller = LOCAL_QUEUE, CONTROLLER

    def queues(self, store: Store) -> Iterator[Queue]:
        return iter(())

    def read(self, item: LocalQueueObject, store: Store) -> tuple[()]:
        state_of(item.spec.stop_policy)
        return ()

    def queue_name(self, item: Object) -> str:
        return item.spec.cluster_queue if isinstance(item, LocalQueueObject) else ""

    def status(self, item: LocalQueueObject, status: QueueStatus, now: float) -> Json:
        return shown.local_queue(item, status, now)

    def orphaned(self, item: LocalQueueObject, now: float) -> Json:
        problem = f"its ClusterQueue {item.spec.cluster_queue} does not exist"
        return shown.activity(item, "ClusterQueueDoesNotExist", problem, now)

    def notices(self, item: LocalQueueObject) -> Iterator[Notice]:
        if str(item.spec.fair_sharing.weight) != "1":
            yield approximated("fairSharing", "the LocalQueues of a queue all weigh the same")


def state_of(stop_policy: str) -> State:
    return one_of(_STATES, stop_policy)


def _cohort(name: str) -> str:
    """A cohort's queue name, with a prefix since a ClusterQueue may have the same name."""
    return name and f"cohort/{name}"


def _parent(spec: CohortSpec) -> str:
    return spec.parent_name or spec.parent


def _ancestry(name: str, store: Store) -> list[str]:
    """The names of the cohort and of those above it, nearest first."""
    names: list[str] = []
    while name and name not in names:
        names.append(name)
        item = store.get(COHORT, ("", name), CohortObject)
        name = _parent(item.spec) if item else ""
    return names


def _with_quota(name: str, meta: Metadata, spec: QuotaSpec, *, lends_own: bool = True) -> Queue:
    bounds: tuple[dict[str, int], ...] = {}, {}, {}
    for group in spec.resource_groups:
        for flavor in group.flavors:
            if sorted(each.name for each in flavor.resources) != sorted(group.covered_resources):
                problem = f"its flavor {flavor.name} must list exactly the coveredResources"
                raise InputError(problem, value=flavor.name)
            for each in flavor.resources:
                amounts = each.nominal_quota, each.borrowing_limit, each.lending_limit
                for bound, amount in zip(bounds, amounts, strict=True):
                    if amount is not None:
                        meter = flavor_meter(each.name, flavor.name)
                        bound[meter] = read_amounts({each.name: amount})[each.name]
    nominal, borrowing, lending = bounds
    if lends_own and any(amount > nominal[meter] for meter, amount in lending.items()):
        raise InputError("its lendingLimit is above its nominalQuota", value="lendingLimit")
    return Queue(
        name,
        weight=min(max(1, round(parse_milli(spec.fair_sharing.weight) / 1000)), 2**31),
        guarantee=nominal,
        borrowing_limit=borrowing,
        lending_limit=lending,
        created=meta.created,
    )


def _rights(
    preemption: Preemption, top: str, settings: Configuration
) -> tuple[frozenset[Ground], Reach]:
    """On which grounds a ClusterQueue's jobs may evict, and whom. `top` is the root of its tree."""
    own = one_of(_PREEMPTS_OWN, preemption.within_cluster_queue)
    margin = one_of(_RECLAIM_MARGINS, preemption.reclaim_within_cohort)
    borrowing = preemption.borrow_within_cohort
    highest = -math.inf
    if margin and one_of({"Never": False, "LowerPriority": True}, borrowing.policy):
        threshold = borrowing.max_priority_threshold
        highest = math.inf if threshold is None else threshold
    allowed = {
        Ground.RESERVATION: True,  # A reservation's guests agreed to be evicted.
        Ground.GUARANTEE: bool(margin),
        Ground.FAIR_SHARE: bool(margin) and settings.evicts_for_share,
        Ground.PRIORITY: own or highest > -math.inf,
    }
    return frozenset(filter(allowed.get, allowed)), Reach(top, own, highest, margin)


def _missing(spec: ClusterQueueSpec, store: Store) -> Iterator[tuple[Breakage, str]]:
    """What the queue names and cannot use. A simulation runs no checks, and so needs none."""
    for name in (flavor.name for group in spec.resource_groups for flavor in group.flavors):
        if not store.get(FLAVOR, ("", name), FlavorObject):
            yield Breakage.FLAVOR_MISSING, f"its {FLAVOR.name} {name} does not exist"
    for name in (rule.name for rule in spec.checks if store.has_workloads):
        if not (check := store.get(CHECK, ("", name), CheckObject)):
            yield Breakage.CHECK_MISSING, f"its {CHECK.name} {name} does not exist"
        elif not check.status.is_("Active"):
            problem = f"its {CHECK.name} {name} is not active"
            yield Breakage.CHECK_INACTIVE, f"{problem}; see to {check.spec.controller_name}"


def _flavor_groups(spec: QuotaSpec, store: Store) -> tuple[FlavorGroup, ...]:
    return tuple(
        FlavorGroup(
            frozenset(group.covered_resources),
            tuple(_flavor(each.name, store) for each in group.flavors),
        )
        for group in spec.resource_groups
    )


def _flavor(name: str, store: Store) -> Flavor:
    if not (item := store.get(FLAVOR, ("", name), FlavorObject)):
        return Flavor(name)
    taints = map(read_taint, item.spec.node_taints)
    # Not every kind of pod gains the toleration, and Kubernetes takes others off a NoExecute node.
    tolerations = (
        replace(each, effect=Effect.NO_SCHEDULE)
        for each in node_rules(PodSpec(tolerations=item.spec.tolerations)).tolerations
        if each.effect in (None, Effect.NO_SCHEDULE)
    )
    return Flavor(
        name,
        tuple(sorted(item.spec.node_labels.items())),
        tuple(taint for taint in taints if taint.effect is not Effect.PREFER_NO_SCHEDULE),
        tuple(tolerations),
        any(names_slices(*label) for label in item.spec.node_labels.items()),
    )


def flavor_notices(item: FlavorObject) -> Iterator[Notice]:
    if any(each.effect == Effect.NO_EXECUTE for each in item.spec.tolerations):
        yield approximated("tolerations", "pods must tolerate a NoExecute taint themselves")


def _weight_notices(spec: QuotaSpec) -> Iterator[Notice]:
    with suppress(InputError):
        if (milli := parse_milli(spec.fair_sharing.weight)) % 1000 or not milli:
            yield approximated("fairSharing", "a weight is rounded to a whole number from 1 up")
