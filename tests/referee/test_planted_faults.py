"""The referee can fail: it finds each of these faults when it is planted in the engine."""

from collections import Counter

import pytest

from gangline.engine.actions.grow import Grower
from gangline.engine.actions.repair import Repairer
from gangline.engine.backfill.reservation import Reservation
from gangline.engine.gangs import members
from gangline.engine.gangs.gang import GangState
from gangline.engine.preemption import grounds
from gangline.engine.preemption.choice import Choice
from gangline.engine.preemption.policy import PreemptionPolicy
from gangline.engine.preemption.victims import VictimPlanner
from gangline.engine.quota import request
from gangline.engine.quota.entitlement import NOTHING, Entitlement
from gangline.engine.quota.validation import ValidatedTree
from tests.referee.match import Disagreement
from tests.referee.test_referee import play


def always(value):
    return lambda *_, **__: value


def grant_none_if_oversize(tree, queue, meter, available, grant=ValidatedTree._grant):
    is_oversize = queue.guarantee[meter] > tree._capacity(meter)
    return 0 if is_oversize else grant(tree, queue, meter, available)


def gains_only_in_full(ours, theirs, resource):
    return ours.is_within and not theirs.is_within


FAULTS = {
    "elastic pods never reclaim": (Grower, "_preempt_for_most", always(False), "reclaim"),
    "replacements never reclaim": (Repairer, "_preempt", always(None), "reclaim"),
    "one resource shields another": (Entitlement, "gains_from", gains_only_in_full, "reclaim"),
    "an oversize guarantee is void": (ValidatedTree, "_grant", grant_none_if_oversize, "reclaim"),
    "a guarantee protects nothing": (grounds, "of_running", always(NOTHING), "ground"),
    "no victim is spared": (Choice, "_reprieve", always(None), "spared"),
    "a victim's own claims are ignored": (
        PreemptionPolicy,
        "would_evict_in_turn",
        lambda _, columns: 0 * columns["row"],
        "chain",
    ),
    "a pod's protection is ignored": (
        members,
        "Protection",
        type("Marks", (), {"NEVER": 0, "LAST": 0}),
        "protection",
    ),
    "caps are ignored": (request.Request, "verdict", always(request.Verdict()), "cap"),
    "reservations bar nobody": (Reservation, "concerns", always(False), "starvation"),
    "a holder's neighbours are ignored": (Reservation, "repels_pod", always(set()), "starvation"),
    "a restart forgets a deadline": (GangState, "recall", always(None), "deadline"),
}


@pytest.mark.slow
@pytest.mark.parametrize("fault", FAULTS)
def test_the_referee_finds_a_planted_fault(fault, monkeypatch):
    *planted, rule = FAULTS[fault]
    monkeypatch.setattr(*planted)
    if rule == "chain":  # Looking ahead would make up for the fault.
        monkeypatch.setattr(VictimPlanner, "_victims_of_victims", always(set()))
    for seed in range(600):
        try:
            play(seed, Counter())
        except Disagreement as found:
            if str(found).startswith(rule):
                print(f"found with seed {seed}")
                return
    pytest.fail("the referee has found nothing")
