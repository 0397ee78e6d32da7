"""Chooses how each gang asks for nodes: by its own pods, by placeholders, or by a request."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

from gangline.dialects.autoscaling import requests
from gangline.dialects.autoscaling.models import ModelLabels
from gangline.dialects.autoscaling.requests import MOST_POD_SETS, Manifest
from gangline.dialects.autoscaling.templates import PodSet, pod_sets, speaks_for_itself
from gangline.live.process.faults import contained
from gangline.live.process.log import about
from gangline.model.decisions import NodeRequest
from gangline.model.facts import GangKey, Pod
from gangline.model.quantity import format_duration

log = logging.getLogger(__name__)

# A full cluster that cannot grow has a long line, and objects for all of it would be a burden.
_MOST_GANGS = 64
_MOST_OBJECTS = 2000
# Many waits end within a moment, and are not worth an object.
_SETTLE_SECONDS = 1.0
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
    is_unanswered: bool = False
    """Whether its ProvisioningRequest has failed or was never read, so that pods must ask."""


class Signaller:
    """Turns the engine's requests into signals, and withdraws those that are not met in time."""

    def __init__(self, models: ModelLabels, lease: str, timeout: float) -> None:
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

    def go_by_pods(self, gang: GangKey) -> None:
        """Have a gang whose ProvisioningRequest came to nothing ask by pods instead."""
        if asker := self._askers.get(gang):
            asker.is_unanswered = True

    def choose(
        self, wanted: Iterable[NodeRequest], now: float, *, may_create: bool, has_requests: bool
    ) -> Signals:
        """`has_requests` says whether the cluster serves ProvisioningRequests."""
        signals, earlier, objects_left = Signals(), self._askers, _MOST_OBJECTS
        self._askers = {}
        for request in wanted:
            key = request.gang
            asker = self._askers[key] = earlier.get(key) or _Asker(now)
            asker.outgrows_since = (
                (asker.outgrows_since or now) if request.outgrows_cluster else None
            )
            manifests: list[Manifest] = []
            if may_create and len(signals.objects) < _MOST_GANGS and objects_left > 0:
                with contained("report", f"the request for nodes of {key}"):
                    manifests = self._objects_for(request, asker, has_requests=has_requests)
            if not manifests:
                signals.unschedulable[key] = frozenset(pod.uid for pod in request.pods)
            else:
                signals.objects[key] = manifests if now >= asker.since + _SETTLE_SECONDS else []
                objects_left -= len(manifests)
        return signals

    def _objects_for(
        self, request: NodeRequest, asker: _Asker, *, has_requests: bool
    ) -> list[Manifest]:
        """Nothing if the gang's own pods are the best signal, or the only one that there can be."""
        key, pods = request.gang, request.pods
        by_request = has_requests and request.is_whole and not asker.is_unanswered
        # One pod's condition is all or nothing too.
        if (len(pods) == 1 or not by_request) and all(map(speaks_for_itself, pods)):
            return []
        if not asker.described or asker.described[0] != pods:
            asker.described = pods, pod_sets(pods, self._models, requests.label_for(key))
        sets = asker.described[1]
        if by_request and 0 < len(sets) <= MOST_POD_SETS:
            return requests.provisioning_request(key, sets, self._lease)
        if all(map(speaks_for_itself, pods)) or sum(each.pods for each in sets) > _MOST_OBJECTS:
            return []
        return list(requests.placeholders(key, sets, self._lease))
