"""Hands each fact to the part that keeps it. Nothing is decided until the next pass."""

from typing import assert_never

from gangline.engine.actions.stop import RETRY_SECONDS
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cycle.faults import contain_fact
from gangline.engine.gangs.ledger import Ledger
from gangline.engine.quota.tree import Queues
from gangline.engine.state import EngineState
from gangline.model import facts, replace
from gangline.model.facts import Fact
from gangline.model.policy import Queue


def learn(state: EngineState, fact: Fact) -> None:
    gone = state.ledger.pods.get(fact.uid) if isinstance(fact, facts.PodGone) else None
    try:
        _hand_over(state, fact)
    except Exception as error:
        # A pod that has finished takes no room, so nothing is left of it.
        contain_fact(state, replace(gone, stage=facts.Stage.FAILED) if gone else fact, error)


def _hand_over(state: EngineState, fact: Fact) -> None:
    ledger = state.ledger
    match fact:
        case facts.Pod():
            if fact.ending:
                state.health.see(fact)
            ledger.set_pod(fact)
        case facts.PodGone(uid, abruptly=True):
            state.force_deleted.add(uid)
        case facts.PodGone(uid):
            ledger.remove_pod(uid)
        case facts.Gang():
            ledger.declare(fact)
        case facts.GangGone(key):
            ledger.undeclare(key)
        case facts.BindFailed():
            ledger.unbind(fact)
        case facts.StopRefused(uids, at, gang):
            ledger.cancel_stop(uids, [gang] if gang else [], until=at + RETRY_SECONDS)
        case facts.GpusIdle(key, since):
            ledger.set_idle(key, since)
        case facts.Node():
            ledger.set_node(state.health.marked(fact))
        case facts.NodeGone(name):
            state.health.forget(name)
            ledger.remove_node(name)
        case facts.GrowablePool():
            state.capacity.declare(fact)
        case facts.Namespace():
            _set_namespace(state.cluster, state.queues, ledger, fact)
        case facts.NamespaceGone(name):
            _set_namespace(state.cluster, state.queues, ledger, facts.Namespace(name))
        case Queue(name):
            state.queues.declare(name, fact)
        case facts.QueueGone(name):
            state.queues.declare(name, None)
        case facts.Budget(namespace, name) | facts.BudgetGone(namespace, name):
            state.budgets.declare(namespace, name, fact if isinstance(fact, facts.Budget) else None)
        case _:
            assert_never(fact)


def _set_namespace(cluster: Cluster, queues: Queues, ledger: Ledger, new: facts.Namespace) -> None:
    cluster.label_namespace(new.name, new.labels)
    if queues.set_namespace(new):
        ledger.touch_namespace(new.name)
