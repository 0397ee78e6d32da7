"""The engine, as its drivers see it."""

import math
from collections.abc import Collection, Iterable, Iterator
from typing import Self

from gangline.engine.cycle import preload as head_start
from gangline.engine.cycle import run as passes
from gangline.engine.cycle.facts import learn
from gangline.engine.explain import audit, forecast, suggestions
from gangline.engine.explain import gangs as standings
from gangline.engine.explain import nodes as inventory
from gangline.engine.explain import queues as overview
from gangline.engine.explain import why as advice
from gangline.engine.state import EngineState
from gangline.model.decisions import Decision, NodeStatus, Progress, QueueStatus, Standing
from gangline.model.explanation import Explanation
from gangline.model.facts import Fact, Gang, GangKey, Pod, PodGone
from gangline.model.memory import Memory
from gangline.model.policy import Policy
from gangline.model.quantity import GPU
from gangline.model.reasons import Reason


class Engine:
    """Tell it facts with `learn`, and ask for decisions with `decide`.

    A pod in a `Bind` stays booked until a fact says that it is bound, gone or refused.
    """

    def __init__(self, policy: Policy | None = None) -> None:
        self._context = EngineState(policy or Policy())

    @classmethod
    def restore(cls, policy: Policy, facts: Iterable[Fact], memory: Memory | None = None) -> Self:
        """An engine for a cluster that exists already, with what an earlier engine remembered."""
        engine = cls(policy)
        engine.recall(memory)
        for fact in facts:
            engine.learn(fact)
        return engine

    def learn(self, fact: Fact) -> None:
        learn(self._context, fact)

    def preload(self, changes: Iterable[Pod | PodGone]) -> None:
        """Follow pods before anything is learned. It only makes learning them later quick."""
        head_start.preload(self._context, changes)

    def recall(self, memory: Memory | None) -> None:
        """Take up where an earlier engine left off. Call it before the first pass."""
        self._context.memory = memory

    def decide(self, now: float, *, limit: float = math.inf) -> list[Decision]:
        """Run a pass. After `limit` gangs it pauses, `unfinished`, and the next call goes on."""
        return passes.run_pass(self._context, now, limit)

    def reconsider(self, keys: Iterable[GangKey]) -> None:
        """Have the next pass try these gangs, which brings their reasons' numbers up to date."""
        self._context.ledger.touch(keys)

    @property
    def policy(self) -> Policy:
        return self._context.policy

    @property
    def unfinished(self) -> bool:
        return bool(self._context.line)

    @property
    def next_alarm(self) -> float | None:
        """When a pass is due even if no fact comes."""
        alarm = passes.next_alarm(self._context)
        return alarm if alarm < math.inf else None

    def progress(self, key: GangKey) -> Progress | None:
        state = self._context.ledger.gangs.get(key)
        return state.progress() if state else None

    def at_risk(self, node: str) -> set[GangKey]:
        """The gangs on a node that has fewer GPUs than are booked."""
        host = self._context.cluster.host(node)
        return {b.pod.gang for b in host.bookings if b.pod.gang} if host.overbooked(GPU) else set()

    def risk(self, key: GangKey) -> Reason | None:
        state = self._context.ledger.gangs.get(key)
        return advice.gpus_lost(self._context, state) if state else None

    def audit(self, pods: Iterable[Pod]) -> list[str]:
        """Where its books differ from these, which are all pods, or do not add up."""
        return list(audit.discrepancies(self._context, pods))

    def reasons(self) -> dict[GangKey, Reason]:
        gangs = self._context.ledger.gangs
        return {key: state.reason for key, state in gangs.items() if state.reason}

    def has_sharers(self, node: str, card: int) -> bool:
        return self._context.cluster.has_sharers(node, card)

    def queues(self) -> list[QueueStatus]:
        return overview.queues(self._context)

    def nodes(self) -> list[NodeStatus]:
        return list(inventory.nodes(self._context.cluster))

    def standings(self) -> list[Standing]:
        """Every gang that runs or waits. Those in line come first, in their order."""
        return standings.standings(self._context)

    def refusal(self, gang: Gang) -> Reason | None:
        """Why its queue would not take a new gang, whatever its size."""
        return self._context.queues.terms_of(gang).refusal

    def most_that_start(self, gang: Gang, pod: Pod, most: int) -> int:
        """How many pods like this one a new gang could start with now. It changes nothing."""
        return suggestions.most_that_start(self._context, gang, pod, most)

    def estimates(self, keys: Collection[GangKey]) -> dict[GangKey, float]:
        """When waiting gangs should start. Like `explain`, it is slow."""
        return forecast.starts(self._context, keys)

    def memory(self, now: float) -> Memory:
        self._context.advance(now)
        return overview.memory(self._context)

    def explain(self, keys: Collection[GangKey]) -> Iterator[Explanation]:
        """Call it after a finished pass. It changes nothing, and is too slow for a serving loop."""
        return advice.explain(self._context, keys, self.estimates(keys))
