"""The smallest changes with which a waiting gang would start now. Each is proved by a trial."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gangline.engine.actions.admit import Admission
from gangline.engine.actions.alternatives import in_each_flavor
from gangline.engine.actions.draining import gone_by
from gangline.engine.cluster.table import Table
from gangline.engine.gangs.gang import GangState
from gangline.engine.gangs.states import Timer
from gangline.engine.placement.batch import batches_of
from gangline.engine.quota.fair_share import Step
from gangline.engine.quota.request import Request
from gangline.engine.quota.tree import Queues
from gangline.model import replace
from gangline.model.explanation import FewerPods, OtherModel, Preemptible, ShorterLimit, Suggestion
from gangline.model.facts import Gang, Pod, Terms
from gangline.model.quantity import GPU
from gangline.model.reasons import Reason
from gangline.model.shape import Shape

_MINUTE = 60


@dataclass(frozen=True)
class Suggester:
    """Tries variants of a gang against the cluster as it is, and undoes each."""

    admission: Admission
    queues: Queues

    def suggestions(self, gang: GangState) -> Iterator[Suggestion]:
        cluster, now = self.admission.cluster, self.admission.clock.now
        missing = gang.missing(gang.placeable(now), now)
        if gang.run or gang.spec.blocker or gang.holds.on_nodes or not gang.can_start_with(missing):
            return
        if now < gang.timer(Timer.BEGIN):
            return
        pods, terms = missing.pods, gang.spec.terms

        def starts(pods: list[Pod] = pods, terms: Terms = terms) -> bool:
            return self._starts(gang, pods, terms)

        most = max(batches_of(cluster, pods), key=lambda batch: len(batch.pods)).pods
        left_out = set(map(id, most))
        rest = [pod for pod in pods if id(pod) not in left_out]
        fitting = bisect_left(range(1, len(most)), True, key=lambda n: not starts(rest + most[:n]))
        if fitting and starts(rest + most[:fitting]):
            yield FewerPods(len(rest) + fitting)
        request, table = self._request(gang, pods, terms), cluster.table
        if request.pool.scarce == GPU:
            for model in sorted(set(table.gpu_models.names) - {"", *request.by_model}):
                shapes = {each: _on_model(table, each, model) for each in {p.shape for p in pods}}
                if starts([replace(pod, shape=shapes[pod.shape]) for pod in pods]):
                    yield OtherModel(model)
        for seconds in sorted(self._shorter_limits(gang, request), reverse=True):
            if starts(terms=replace(terms, time_limit=seconds)):
                yield ShorterLimit(seconds)
                break
        if not gang.terms.preemptible and starts(terms=replace(terms, preemptible=True)):
            yield Preemptible()

    def most_that_start(self, spec: Gang, pod: Pod, most: int) -> int:
        gang = self._new_gang(spec)

        def is_too_many(count: int) -> bool:
            return not self._starts(gang, [pod] * count, spec.terms)

        if not most or not is_too_many(most):
            return most
        return bisect_left(range(1, most), True, key=is_too_many)

    def lack_of_quota(self, spec: Gang, pod: Pod, count: int) -> Reason | None:
        gang = self._new_gang(spec)
        ways = in_each_flavor(self.admission.cluster, gang, [pod] * count)
        verdicts = [
            (r, r.verdict()) for r in (self._request(gang, way, spec.terms) for way in ways)
        ]
        if not verdicts or not all(verdict.shortfalls for _, verdict in verdicts):
            return None
        request, verdict = verdicts[0]
        return verdict.shortfalls[0].reason(request.user_account)

    def _new_gang(self, spec: Gang) -> GangState:
        gang = GangState(spec.key, self.queues.terms_of(spec))
        gang.declare(spec)
        return gang

    def _starts(self, gang: GangState, pods: list[Pod], terms: Terms) -> bool:
        ways = in_each_flavor(self.admission.cluster, gang, pods)
        requests = (self._request(gang, way, terms) for way in ways)
        return any(not each.terms.refusal and self.admission.would_admit(each) for each in requests)

    def _request(self, gang: GangState, pods: list[Pod], terms: Terms) -> Request:
        admission, spec = self.admission, replace(gang.spec, terms=terms)
        effective = self.queues.terms_of(spec)
        pods = gone_by(admission.cluster, admission.clock.now + effective.time_limit, pods)
        return admission.request_to_start(
            gang.position(Step.START), spec, effective, pods, gang.outlook.likely_seconds
        )

    def _shorter_limits(self, gang: GangState, request: Request) -> set[float]:
        """The limits that end just before a reservation or a drain is due, and the queue's most."""
        reservations, now = self.admission.reservations, self.admission.clock.now
        held = reservations.of_others(gang.key)
        for account in request.user_account.bounds:
            held += reservations.of_limits.get(account, {}).values()
        times = [each.timing.horizon for each in held] + request.cluster.table.closings
        times += [each.start for each in self.admission.calendar.allotments]
        gaps = [time - now - request.profile.grace for time in times]
        limits = {gap // _MINUTE * _MINUTE or gap // 1 for gap in gaps if gap >= 1}
        asked = gang.spec.terms.time_limit or request.terms.time_limit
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
        return bool(
            pairs[0][1] >= 0 and [*models.names][pairs[0][0]] == [*values.names][pairs[0][1]]
        )
    return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
