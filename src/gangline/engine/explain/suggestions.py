"""The smallest changes with which a waiting gang would start now. Each is proved by a trial."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from gangline.engine.actions.admit import admit, others, request_to_start
from gangline.engine.actions.alternatives import in_each_flavor
from gangline.engine.actions.draining import gone_by
from gangline.engine.cluster.table import Table
from gangline.engine.gangs.gang import GangState
from gangline.engine.placement.batch import batches_of
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import Request
from gangline.engine.state import EngineState
from gangline.model import replace
from gangline.model.explanation import FewerPods, OtherModel, Preemptible, ShorterLimit, Suggestion
from gangline.model.facts import Gang, Pod, Terms
from gangline.model.quantity import GPU
from gangline.model.shape import Shape

_MINUTE = 60


def suggestions(context: EngineState, state: GangState) -> Iterator[Suggestion]:
    lack = state.lack(state.placeable(context.now), context.now)
    if state.is_underway or state.gang.blocker or state.holds or not state.can_start_with(lack):
        return
    pods, terms = lack.pods + lack.absent, state.gang.terms

    def starts(pods: list[Pod] = pods, terms: Terms = terms) -> bool:
        return _starts(context, state, pods, terms)

    most = max(batches_of(context.cluster, pods), key=lambda batch: len(batch.pods)).pods
    left_out = set(map(id, most))
    rest = [pod for pod in pods if id(pod) not in left_out]
    fitting = bisect_left(range(1, len(most)), True, key=lambda n: not starts(rest + most[:n]))
    if fitting and starts(rest + most[:fitting]):
        yield FewerPods(len(rest) + fitting)

    request, table = _request(context, state, pods, terms), context.cluster.table
    models = set(table.gpu_models.names) - {"", *request.by_model}
    for model in sorted(models) if request.pool.gpus else ():
        shapes = {shape: _on_model(table, shape, model) for shape in {pod.shape for pod in pods}}
        if starts([replace(pod, shape=shapes[pod.shape]) for pod in pods]):
            yield OtherModel(model)

    for seconds in sorted(_shorter_limits(context, state, request), reverse=True):
        if starts(terms=replace(terms, time_limit=seconds)):
            yield ShorterLimit(seconds)
            break
    if not state.terms.preemptible and starts(terms=replace(terms, preemptible=True)):
        yield Preemptible()


def most_that_start(context: EngineState, gang: Gang, pod: Pod, most: int) -> int:
    state = GangState(gang.key, context.queues.terms_of(gang))
    state.declare(gang)
    if not most or _starts(context, state, [pod] * most, gang.terms):
        return most
    return bisect_left(
        range(1, most), True, key=lambda n: not _starts(context, state, [pod] * n, gang.terms)
    )


def _starts(context: EngineState, state: GangState, pods: list[Pod], terms: Terms) -> bool:
    requests = (_request(context, state, way, terms) for way in in_each_flavor(state, pods))
    with context.cluster.trial():
        return any(not each.terms.refusal and admit(context, each) for each in requests)


def _request(context: EngineState, state: GangState, pods: list[Pod], terms: Terms) -> Request:
    gang = replace(state.gang, terms=terms)
    effective = context.queues.terms_of(gang)
    pods = gone_by(context, context.now + effective.time_limit, pods)
    return request_to_start(context, state.position(Step.START), gang, effective, pods)


def _shorter_limits(context: EngineState, state: GangState, request: Request) -> set[float]:
    """Those that end just before a reservation or a drain is due, and its queue's longest."""
    held = others(context, request)
    for account in request.user_account.path:
        held += context.reservations.of_limits.get(account, {}).values()
    times = (*(each.timing.horizon for each in held), *context.cluster.table.closings)
    gaps = [time - context.now - request.profile.grace for time in times]
    limits = {gap // _MINUTE * _MINUTE or gap // 1 for gap in gaps if gap >= 1}
    asked = state.gang.terms.time_limit or request.terms.time_limit
    return {limit for limit in (*limits, request.terms.time_limit) if limit < asked}


def _on_model(table: Table, shape: Shape, model: str) -> Shape:
    if not shape.uses_gpus:
        return shape
    selectors = tuple(
        tuple(tuple(r for r in selector if not _names_model(table, r.key)) for selector in choices)
        for choices in shape.nodes.selectors
    )
    choice = shape.nodes.gpus and replace(shape.nodes.gpus, wanted=())
    nodes = replace(shape.nodes, selectors=selectors, gpu_models=(model,), gpus=choice)
    return replace(shape, nodes=nodes)


def _names_model(table: Table, key: str) -> bool:
    """Whether the label tells GPU models apart and nothing else, whatever it is called."""
    models, values, has_gpus = table.gpu_models, table.domains(key), table.capacity(GPU) > 0
    pairs = np.unique([models.ids[has_gpus], values.ids[has_gpus]], axis=1).T.tolist()
    if len(pairs) == 1:
        return bool(pairs[0][1] >= 0 and models.names[pairs[0][0]] == values.names[pairs[0][1]])
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
