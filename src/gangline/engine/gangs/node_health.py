"""Nodes on which pods keep failing. A broken node is always idle, and so would get every job."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from gangline.engine.cluster.cluster import Cluster
from gangline.engine.gangs.ledger import Ledger
from gangline.model import replace
from gangline.model.decisions import Phase
from gangline.model.facts import Ending, GangKey, Node, Pod, Stage
from gangline.model.memory import Suspicion
from gangline.model.policy import FailingNodes
from gangline.model.selectors import FAILING, Effect, Taint

_JOBS_IN_A_ROW = 3
_AVOIDED_SECONDS = 3600.0
_OWN_FAULTS = ("OOMKilled", "DeadlineExceeded")
# With these, a shell says that the command is not executable, or is missing.
_BAD_COMMANDS = (126, 127)
_FIRST_REST, _FIRST_REST_AFTER_REJECTION, _LONGEST_REST = 600.0, 10.0, 3600.0
# Failing jobs must not be able to empty the cluster.
_PART_THAT_MAY_REST = 0.1


class _Failure(NamedTuple):
    """A job's pod that failed on a node."""

    pod: Pod
    submitter: str
    is_cleared: bool = False
    """Whether the pod's replacement has succeeded elsewhere, so that the job was not at fault."""


@dataclass(slots=True)
class _Record:
    """What has gone wrong on one node since a pod last succeeded there."""

    failures: dict[GangKey, _Failure] = field(default_factory=dict)
    """The latest jobs that failed on the node."""
    rests: int = 0


class NodeHealth:
    """Watches pods end, and taints the nodes that fail them for a while."""

    def __init__(self, cluster: Cluster, ledger: Ledger, rule: FailingNodes) -> None:
        self._cluster, self._ledger, self._rule = cluster, ledger, rule
        self._failed_on: dict[GangKey, str] = {}
        """The node on which each job in the records failed last."""
        self._records: dict[str, _Record] = {}
        self._suspicions: dict[str, Suspicion] = {}
        self._news: dict[str, bool] = {}
        """The nodes that have failed a pod since the last pass, and whether by rejecting it."""

    @property
    def next_timer(self) -> float:
        return min([math.inf, *[each.until for each in self._suspicions.values()]])

    def suspicions(self) -> tuple[Suspicion, ...]:
        return tuple(self._suspicions[name] for name in sorted(self._suspicions))

    def marked(self, node: Node) -> Node:
        """The node, with the taint that stands for any suspicion of it."""
        if not (suspicion := self._suspicions.get(node.name)):
            return node
        effect = Effect.NO_SCHEDULE if suspicion.rests else Effect.PREFER_NO_SCHEDULE
        return replace(node, taints=(*node.taints, Taint(FAILING, "", effect)))

    def forget(self, name: str) -> None:
        for job in self._records.pop(name, _Record()).failures:
            self._drop(job, name)

    def see(self, pod: Pod) -> None:
        """Judge a pod's end, before the ledger learns it. Only a pod that we saw placed counts."""
        gang = self._ledger.gangs.get(pod.gang) if pod.gang else None
        if not (gang and pod.node and pod.ending and pod.uid in gang.members.placed):
            return
        if pod.stage is Stage.SUCCEEDED:
            self.forget(pod.node)
            self._clear(gang.key, pod)
        elif pod.ending.rejected and pod.tenure.queue:
            self._records.setdefault(pod.node, _Record())
            self._news[pod.node] = True
        elif self._rule is not FailingNodes.IGNORE and not (
            pod.terminating or gang.phase is Phase.STOPPING or _is_own_fault(pod.ending)
        ):
            if any(each.stage is Stage.FAILED for each in gang.members.pods.values()):
                return  # The pod may only have followed another rank.
            failures = self._records.setdefault(pod.node, _Record()).failures
            job = gang.spec.sweep or gang.key
            failures[job] = _Failure(pod, pod.namespace + gang.spec.terms.submitter)
            self._failed_on[job] = pod.node
            if len(failures) > _JOBS_IN_A_ROW:
                del failures[oldest := next(iter(failures))]
                self._drop(oldest, pod.node)
            self._news.setdefault(pod.node, False)

    def _drop(self, job: GangKey, node: str) -> None:
        if self._failed_on.get(job) == node:
            del self._failed_on[job]

    def _clear(self, job: GangKey, success: Pod) -> None:
        """Lay a job's last failure on its node, if this success is the failed pod's replacement."""
        if not (name := self._failed_on.get(job)):
            return
        failures = self._records[name].failures
        failed = failures[job].pod
        is_later = failed.ending and success.created >= failed.ending.at
        if is_later and (success.role, success.rank) == (failed.role, failed.rank):
            failures[job] = failures[job]._replace(is_cleared=True)
            self._news.setdefault(name, False)

    def advance(self, now: float, recalled: Collection[Suspicion]) -> None:
        if not (recalled or self._news or self._suspicions):
            return
        for each in recalled:
            self._set(each.node, each)
        news, self._news = self._news, {}
        for name in sorted(news.keys() & self._records.keys()):
            self._judge(name, self._records[name], now, was_rejection=news[name])
        for each in self.suspicions():
            if each.until <= now:
                self._set(each.node, None)

    def _judge(self, name: str, record: _Record, now: float, *, was_rejection: bool) -> None:
        if name in self._suspicions and self._suspicions[name].rests:
            return
        resting = sum(each.rests for each in self._suspicions.values())
        nodes = self._cluster.table.size
        may_rest = nodes > 1 and resting < max(1, _PART_THAT_MAY_REST * nodes)
        is_a_run = len(record.failures) >= _JOBS_IN_A_ROW
        # An exit code does not say whose fault it was, and one person's jobs may all be broken.
        is_strict = self._rule is FailingNodes.REST
        wronged = {
            each.submitter for each in record.failures.values() if each.is_cleared or is_strict
        }
        if was_rejection or (is_a_run and may_rest and len(wronged) > 1):
            first = _FIRST_REST_AFTER_REJECTION if was_rejection else _FIRST_REST
            rest = min(first * 2 ** min(record.rests, 10), _LONGEST_REST)
            record.rests += 1
            self._set(name, Suspicion(name, now + rest, rests=True))
        elif is_a_run:
            self._set(name, Suspicion(name, now + _AVOIDED_SECONDS, rests=False))

    def _set(self, name: str, suspicion: Suspicion | None) -> None:
        self._suspicions.pop(name, None)
        if suspicion:
            self._suspicions[name] = suspicion
        if node := self._cluster.spec_of(name):
            own = tuple(taint for taint in node.taints if taint.key != FAILING)
            self._ledger.set_node(self.marked(replace(node, taints=own)))


def _is_own_fault(ending: Ending) -> bool:
    return ending.cause in _OWN_FAULTS or ending.exit_code in _BAD_COMMANDS
