"""Chooses how each gang asks for nodes: by its own pods, by placeholders, or by a request."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gangline.dialects.autoscaling import requests
from gangline.dialects.autoscaling.models import ModelLabels
from gangline.dialects.autoscaling.requests import MOST_POD_SETS, Manifest
from gangline.dialects.autoscaling.templates import (
    PodSet,
    pod_sets,
    sharers_of_a_card,
    speaks_for_itself,
)
from gangline.dialects.core.objects import Kind
from gangline.dialects.core.pod_objects import POD
from gangline.live.process.faults import contained
from gangline.live.process.log import about
from gangline.model.decisions import NodeRequest
from gangline.model.facts import GangKey, Pod
from gangline.model.quantity import format_duration
from gangline.model.shape import Shape

log = logging.getLogger(__name__)

# A full cluster that cannot grow has a long line, and objects for all of it would be a burden.
_MOST_GANGS = 64
_MOST_OBJECTS = 2000
# Many waits end within a moment, and are not worth an object.
SETTLE_SECONDS = 1.0
# A pause must outlast the 20 minutes in which cluster-autoscaler by default removes no new node.
_PAUSE_IN_TIMEOUTS = 2


@dataclass
class Signals:
    """What autoscalers should be shown at one moment."""

    unschedulable: dict[GangKey, frozenset[str]] = field(default_factory=dict)
    """The UIDs of the users' own pods that ask for nodes."""
    objects: dict[GangKey, list[Manifest]] = field(default_factory=dict)


@dataclass(slots=True)
class _Asker:
    """A gang that lacks only nodes."""

    since: float
    outgrows_since: float | None = None
    described: tuple[tuple[Pod, ...], list[PodSet]] | None = None
    may_use_request: bool = True
    may_use_placeholders: bool = True


class Signaller:
    """Turns the engine's requests into signals, and withdraws those that are not met in time."""

    def __init__(
        self, models: ModelLabels, lease: str, timeout: float, *, may_create: bool
    ) -> None:
        self._may_create = may_create
        self._models, self._lease, self._timeout = models, lease, timeout
        self._askers: dict[GangKey, _Asker] = {}
        self._paused_until: dict[GangKey, float] = {}

    @property
    def has_timers(self) -> bool:
        return bool(self._askers or self._paused_until)

    def paused(self, now: float) -> set[GangKey]:
        """The gangs that ask for nothing for a while.

        The part of its nodes that such a gang has got can then be removed, and the gangs behind it
        can ask with the quota that it counted on.
        """
        for key, asker in self._askers.items():
            if asker.outgrows_since is not None and now > asker.outgrows_since + self._timeout:
                pause = _PAUSE_IN_TIMEOUTS * self._timeout
                self._paused_until[key] = now + pause
                message = "%s has not got all of its nodes, and asks for none in the next %s"
                log.info(message, key, format_duration(pause), extra=about(key))
        self._paused_until = {key: end for key, end in self._paused_until.items() if end > now}
        return set(self._paused_until)

    def rule_out(self, gang: GangKey, kind: Kind) -> None:
        """Have a gang ask in the next best way, since objects of this kind came to nothing."""
        if asker := self._askers.get(gang):
            asker.may_use_request = False
            asker.may_use_placeholders &= kind is not POD

    def choose(self, wanted: Iterable[NodeRequest], now: float, *, has_requests: bool) -> Signals:
        """`has_requests` says whether the cluster serves ProvisioningRequests."""
        signals, earlier, objects_left = Signals(), self._askers, _MOST_OBJECTS
        self._askers = {}
        for request in _one_for_each_card(wanted) if self._may_create else wanted:
            key = request.gang
            asker = self._askers[key] = earlier.get(key) or _Asker(now)
            asker.outgrows_since = (
                (asker.outgrows_since or now) if request.outgrows_cluster else None
            )
            manifests: list[Manifest] = []
            if self._may_create and len(signals.objects) < _MOST_GANGS and objects_left > 0:
                with contained("report", f"the request for nodes of {key}"):
                    manifests = self._objects_for(request, asker, has_requests=has_requests)
            elif self._may_create and not all(map(speaks_for_itself, request.pods)):
                continue  # Its pods could buy the wrong nodes, so it waits for objects.
            if manifests:
                signals.objects[key] = manifests if now >= asker.since + SETTLE_SECONDS else []
                objects_left -= len(manifests)
            else:
                signals.unschedulable[key] = frozenset(pod.uid for pod in request.pods)
        return signals

    def _objects_for(
        self, request: NodeRequest, asker: _Asker, *, has_requests: bool
    ) -> list[Manifest]:
        """Nothing if the gang's own pods are the best signal, or the only one that there can be."""
        key, pods, is_plain = request.gang, request.pods, all(map(speaks_for_itself, request.pods))
        by_request = has_requests and request.is_whole and asker.may_use_request
        if is_plain and (len(pods) == 1 or not by_request):  # One pod is all or nothing anyway.
            return []
        if not asker.described or asker.described[0] != pods:
            asker.described = pods, pod_sets(pods, self._models, requests.label_for(key))
        sets = asker.described[1]
        if by_request and 0 < len(sets) <= MOST_POD_SETS:
            return requests.provisioning_request(key, sets, self._lease)
        is_too_large = sum(each.pods for each in sets) > _MOST_OBJECTS
        if is_plain or is_too_large or not asker.may_use_placeholders:
            return []
        return list(requests.placeholders(key, sets, self._lease))


def _one_for_each_card(wanted: Iterable[NodeRequest]) -> Iterator[NodeRequest]:
    """Leave out the lone sharers that would fit on the card that an earlier one asks for."""
    spare: Counter[Shape] = Counter()
    for request in wanted:
        shape = request.pods[0].shape
        if len(request.pods) == 1 and shape.share:
            spare[shape] = (spare[shape] or sharers_of_a_card(shape)) - 1
            if spare[shape] < sharers_of_a_card(shape) - 1:
                continue
        yield request
