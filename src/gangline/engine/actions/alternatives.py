"""The requests with which a waiting gang could start: by flavor, smaller, or with other pods."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from gangline.engine.actions.admit import Admission
from gangline.engine.actions.draining import in_time
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.missing_pods import MissingPods
from gangline.engine.placement.batch import Batch, batches_of, size_of
from gangline.engine.placement.counting import fitting
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.flavors import (
    MOST_MIXES,
    Choice,
    Names,
    choices,
    flavored,
    has_too_many_mixes,
    unserved,
)
from gangline.engine.quota.request import Request
from gangline.model.facts import Pod
from gangline.model.reasons import NoFlavor


class Alternatives(NamedTuple):
    """The requests to try for one gang, the best first."""

    lasting: list[Request]
    """The requests that keep off draining nodes. Only these are reserved or preempted for, since
    the gang's start may slip."""
    brief: list[Request]
    """The same requests, on the draining nodes that would outlast the gang too."""
    choice: list[Batch]
    """All of the gang's placeable pods, if it has more of them than its minimum needs."""


def alternatives(
    admission: Admission, gang: GangState, candidates: list[Pod], missing: MissingPods
) -> Alternatives:
    cluster, now = admission.cluster, admission.clock.now
    minimums = [_shrunk(admission, gang, missing.pods) if gang.spec.fewest else missing.pods]
    choice = batches_of(cluster, candidates) if len(candidates) > len(missing.present) else []
    if len(choice) > 1:
        minimums.append(gang.missing(_easiest_first(cluster, choice), now).pods)

    def request(pods: list[Pod]) -> Request:
        made = request_for(admission, gang, pods)
        if gang.spec.localities:
            spare = Counter(pod.role for pod in candidates) - Counter(pod.role for pod in pods)
            for batch in made.batches:
                batch.more = spare[batch.pods[0].role]
        return made

    lasting = [way for pods in minimums for way in in_each_flavor(cluster, gang, pods)]
    brief = [pods for way in lasting if (pods := in_time(cluster, gang, way, now)) is not way]
    return Alternatives([*map(request, lasting)], [*map(request, brief)], choice)


def request_for(admission: Admission, gang: GangState, pods: list[Pod]) -> Request:
    return admission.request_to_start(
        gang.position(Step.START), gang.spec, gang.terms, pods, gang.outlook.likely_seconds
    )


def in_each_flavor(cluster: Cluster, gang: GangState, pods: list[Pod]) -> list[list[Pod]]:
    if not (menu := gang.terms.menu):
        return [gang.as_booked(pods)]
    ways = [] if lacking_flavor(gang, pods) else choices(menu, pods, cluster.node_filters)
    if given := gang.spec.flavors:
        ways = [way for way in ways if _agrees(way, given)] or ways
    return [gang.as_booked([flavored(menu, pod, way[pod.role]) for pod in pods]) for way in ways]


def _agrees(choice: Choice, given: Iterable[tuple[str, Names]]) -> bool:
    return all(set(choice[role]) <= set(names) for role, names in given if role in choice)


def lacking_flavor(gang: GangState, pods: list[Pod]) -> NoFlavor | None:
    if menu := gang.terms.menu:
        for shape in dict.fromkeys(pod.shape for pod in pods):
            if resource := unserved(menu, shape):
                return NoFlavor(gang.terms.account.name, resource)
            if has_too_many_mixes(menu, shape):
                return NoFlavor(gang.terms.account.name, "", MOST_MIXES)
    return None


def _shrunk(admission: Admission, gang: GangState, pods: list[Pod]) -> list[Pod]:
    """The most of the pods that could start now, or else the fewest that the gang would accept."""

    def fits(count: int) -> bool:
        ways = in_each_flavor(admission.cluster, gang, pods[:count])
        return any(admission.would_admit(request_for(admission, gang, way)) for way in ways)

    fewest = min(gang.spec.fewest, len(pods))
    more = range(fewest + 1, len(pods) + 1)
    return pods[: fewest + bisect_left(more, True, key=lambda count: not fits(count))]


def _easiest_first(cluster: Cluster, choice: list[Batch]) -> list[Pod]:
    """The smallest pods first, but the pods that have no room at all last."""
    roomy: list[Pod] = []
    others: list[Pod] = []
    for batch in sorted(choice, key=lambda batch: size_of(batch.shape)):
        room = fitting(cluster, batch)
        roomy += batch.pods[:room]
        others += batch.pods[room:]
    return roomy + others
