"""Hands each fact to the part that keeps it. Nothing is decided until the next pass."""

from typing import assert_never

from gangline.engine.actions.stop import RETRY_SECONDS
from gangline.engine.state import EngineState
from gangline.model import facts
from gangline.model.facts import Fact
from gangline.model.policy import Queue


def learn(context: EngineState, fact: Fact) -> None:
    ledger = context.ledger
    match fact:
        case facts.Pod():
            if fact.ending:
                context.health.see(fact)
            ledger.set_pod(fact)
        case facts.PodGone(uid, abruptly=True):
            context.force_deleted.replace(uid)
        case facts.PodGone(uid):
            ledger.remove_pod(uid)
        case facts.Gang():
            ledger.declare(fact)
        case facts.GangGone(key):
            ledger.undeclare(key)
        case facts.BindFailed():
            ledger.unbind(fact)
        case facts.StopRefused(uids, at, gang):
            ledger.cancel_stop(uids, gang, until=at + RETRY_SECONDS)
        case facts.Node():
            ledger.set_node(context.health.marked(fact))
        case facts.NodeGone(name):
            context.health.forget(name)
            ledger.remove_node(name)
        case facts.GrowablePool():
            context.capacity.declare(fact)
        case facts.Namespace():
            _set_namespace(context, fact)
        case facts.NamespaceGone(name):
            _set_namespace(context, facts.Namespace(name))
        case Queue(name):
            context.queues.declare(name, fact)
        case facts.QueueGone(name):
            context.queues.declare(name, None)
        case facts.Budget(namespace, name) | facts.BudgetGone(namespace, name):
            budget = fact if isinstance(fact, facts.Budget) else None
            if context.budgets.declare(namespace, name, budget):
                ledger.touch_namespace(namespace)
            context.retries.stir()
        case _:
            assert_never(fact)


def _set_namespace(context: EngineState, namespace: facts.Namespace) -> None:
    context.cluster.label_namespace(namespace.name, namespace.labels)
    if context.queues.set_namespace(namespace):
        context.ledger.touch_namespace(namespace.name)
