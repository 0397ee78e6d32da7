"""Whose turn it is to make pods in one namespace, so that no two gangs split its ResourceQuota.

Kubernetes counts a pod from its creation, and refuses the one that passes the quota. So a job is
let through only once all of its minimum fits, and that much is kept for it until its pods exist.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from gangline.dialects.core.pod_objects import PodSpec
from gangline.dialects.core.resource_quota import Amounts, QuotaObject, charge_for, charge_of
from gangline.dialects.framework.group import Member
from gangline.dialects.reader.quota_needs import Need, times
from gangline.errors import InputError
from gangline.model.blockers import NeverInResourceQuota, OverResourceQuota
from gangline.model.facts import Admission, GangKey, Pod, Role, Stage
from gangline.model.shape import Resources

Refusal = OverResourceQuota | NeverInResourceQuota


class Verdict(NamedTuple):
    """What one job is told."""

    refusal: Refusal | None = None
    pods: Mapping[str, int] = {}
    """How many pods of each role may exist, if Gangline makes them."""
    roles: tuple[Role, ...] = ()
    """The roles to show for such a job while it is refused."""


class _Standing(NamedTuple):
    """A need, beside the pods that the job has."""

    need: Need
    pods: list[Pod]
    lacking: Amounts

    @property
    def has_started(self) -> bool:
        is_bound = any(pod.node for pod in self.pods)
        return is_bound or self.need.gang.admission is Admission.GRANTED

    @property
    def is_suspended(self) -> bool:
        return self.need.gang.admission is Admission.WANTED

    @property
    def has_its_pods(self) -> bool:
        return len(self.pods) >= self.need.gang.minimum

    @property
    def place(self) -> tuple[bool, int, float, GangKey]:
        gang = self.need.gang
        return not (self.pods or self.need.was_let_through), -gang.priority, gang.created, gang.key


class Turns:
    """One namespace's ResourceQuotas as they are written, and the jobs that are let through."""

    def __init__(self, quotas: Sequence[QuotaObject]) -> None:
        self.verdicts: dict[GangKey, Verdict] = {}
        self._quotas = quotas
        self._hard: dict[tuple[str, str], int] = {}
        for quota in quotas:
            with suppress(InputError):
                self._hard |= quota.read(quota.spec.hard)
        self._through: set[GangKey] = set()
        """The jobs that were let through. They are not judged again, since Kubernetes counts a new
        pod before a watch shows it, and the job would seem to need that pod twice."""
        self._suspended: dict[GangKey, _Standing] = {}
        self._charges: dict[str, tuple[PodSpec, Amounts]] = {}
        self._used: Amounts = Counter()
        self._promised: Amounts = Counter()

    def review(
        self,
        needs: Collection[Need],
        members: Iterable[Member],
        services: Mapping[str, Resources],
        reported: Amounts,
    ) -> None:
        """Give each need its verdict. `reported` is what the quotas' status says is in use."""
        standings, lasting = self._count(needs, members if needs else (), services)
        standings.sort(key=lambda each: each.place)
        self._used |= reported  # The status lags behind our pods, and alone knows of others'.
        started = {each.need.gang.key: each.need.gang for each in standings if each.has_started}
        self._through &= {each.need.gang.key for each in standings} - started.keys()
        # A job that restarts all its pods keeps its turn. One that is suspended again does not.
        self._through |= {key for key, gang in started.items() if not gang.admission}
        self._promised, self._suspended = Counter(), {}
        refusals: dict[GangKey, Refusal | None] = {}
        waiting = []
        for each in standings:
            key = each.need.gang.key
            is_through = key in self._through and not self._never(each.need)
            if each.has_started or each.has_its_pods or is_through:
                self._promised += each.lacking
            else:
                waiting.append(each)
        awaited: Amounts = Counter()
        for each in waiting:
            key = each.need.gang.key
            refusal = refusals[key] = self._never(each.need) or self._over(each, awaited)
            if each.is_suspended:
                self._suspended[key] = each
            if not refusal and not each.is_suspended:
                self._let_through(each)
            elif isinstance(refusal, OverResourceQuota) and self._fits(each.lacking, lasting):
                awaited += each.lacking  # Or else smaller jobs could pass it for ever.
        self.verdicts = {}
        for each in standings:
            if refusal := refusals.get(each.need.gang.key):
                verdict = Verdict(refusal, roles=each.need.roles)
            else:
                verdict = Verdict(pods=self._allowance(each, awaited))
            self.verdicts |= dict.fromkeys(each.need.keys, verdict)

    def admit(self, key: GangKey) -> bool:
        """Let a suspended job through as the engine admits it, unless another has just come first.

        Until then nothing is kept for it, since it may wait long for its queue or for nodes.
        """
        if each := self._suspended.get(key):
            if self.verdicts[key].refusal or self._over(each, Counter()):
                return False
            self._let_through(self._suspended.pop(key))
        return True

    def _count(
        self, needs: Collection[Need], members: Iterable[Member], services: Mapping[str, Resources]
    ) -> tuple[list[_Standing], Amounts]:
        """Add up our pods' use. Returns where each job stands, and the use that may not end."""
        known, self._charges, self._used = self._charges, {}, Counter()
        gated = {key for need in needs for key in need.keys}
        lasting: Amounts = Counter()
        by_gang: defaultdict[GangKey | None, list[Pod]] = defaultdict(list)
        for requests, count in Counter(services.values()).items():
            lasting += times(charge_for(dict(requests), dict(requests), self._quotas), count)
        for member in members:
            pod, seen = member.pod, known.get(member.pod.uid)
            if not seen or seen[0] is not member.spec:
                seen = member.spec, charge_of(member.spec, self._quotas)
            self._charges[pod.uid] = seen
            if not pod.finished:
                self._used.update(seen[1])
                # A pod that waits, and is not of a job that was let through, may wait for ever.
                if not (pod.node or pod.uid in services or pod.gang in gated):
                    lasting.update(seen[1])
            if not pod.terminating and pod.stage is not Stage.FAILED:
                by_gang[pod.gang].append(pod)
        standings = []
        for need in needs:
            is_suspended = need.gang.admission is Admission.WANTED  # Its pods are about to go.
            pods = [] if is_suspended else [pod for key in need.keys for pod in by_gang[key]]
            lacking = need.amounts.copy()
            for pod in pods:
                lacking.subtract(self._charges[pod.uid][1])
            standings.append(_Standing(need, pods, +lacking))
        return standings, lasting

    def _let_through(self, standing: _Standing) -> None:
        self._through.add(standing.need.gang.key)
        self._promised += standing.lacking

    def _fits(self, amounts: Amounts, beside: Amounts) -> bool:
        return all(
            amount + beside[key] <= self._hard.get(key, 0) for key, amount in amounts.items()
        )

    def _never(self, need: Need) -> NeverInResourceQuota | None:
        for key, amount in sorted(need.amounts.items()):
            if amount > (limit := self._hard.get(key, amount)):
                return NeverInResourceQuota(*key, amount, limit)
        return None

    def _over(self, standing: _Standing, awaited: Amounts) -> OverResourceQuota | None:
        for key, amount in sorted(standing.lacking.items()):
            used, promised = self._used[key], self._promised[key] + awaited[key]
            if key in self._hard and amount + used + promised > self._hard[key]:
                return OverResourceQuota(*key, amount, self._hard[key], used, promised)
        return None

    def _allowance(self, standing: _Standing, awaited: Amounts) -> dict[str, int]:
        """The job's fewest pods and, once it runs, as many more as no other job needs room for."""
        have = Counter(pod.role for pod in standing.pods)
        allowed = {}
        for part in standing.need.parts:
            count = max(part.fewest, have[part.role])
            if standing.has_started and count < part.most:
                taken = self._used + self._promised + awaited
                room = ((self._hard.get(k, 0) - taken[k]) // n for k, n in part.each.items())
                more = max(0, min([part.most - count, *room]))
                awaited += times(part.each, more)
                count += more
            allowed[part.role] = count
        return allowed
