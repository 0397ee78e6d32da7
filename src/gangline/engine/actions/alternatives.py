"""The requests with which a waiting gang could start: by flavor, and at a smaller size."""

from bisect import bisect_left

from gangline.engine.actions.admit import admit, request_to_start
from gangline.engine.gangs.gang import GangState
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.flavors import choices, flavored, unserved
from gangline.engine.quota.request import Request
from gangline.engine.state import EngineState
from gangline.model.facts import Pod
from gangline.model.reasons import NoFlavor


def request_for(context: EngineState, state: GangState, pods: list[Pod]) -> Request:
    return request_to_start(context, state.position(Step.START), state.gang, state.terms, pods)


def in_each_flavor(state: GangState, pods: list[Pod]) -> list[list[Pod]]:
    if not (menu := state.terms.menu):
        return [pods]
    ways = [] if lacking_flavor(state, pods) else choices(menu, pods)
    return [[flavored(menu, pod, choice[pod.role]) for pod in pods] for choice in ways]


def lacking_flavor(state: GangState, pods: list[Pod]) -> NoFlavor | None:
    if menu := state.terms.menu:
        for shape in dict.fromkeys(pod.shape for pod in pods):
            if resource := unserved(menu, shape):
                return NoFlavor(state.terms.account.name, resource)
    return None


def shrunk(context: EngineState, state: GangState, pods: list[Pod]) -> list[Pod]:
    """The most of its pods that could start now, or else the fewest that it would accept."""

    def fits(count: int) -> bool:
        with context.cluster.trial():
            ways = in_each_flavor(state, pods[:count])
            return any(admit(context, request_for(context, state, way)) for way in ways)

    fewest = min(state.gang.fewest, len(pods))
    more = range(fewest + 1, len(pods) + 1)
    return pods[: fewest + bisect_left(more, True, key=lambda count: not fits(count))]
