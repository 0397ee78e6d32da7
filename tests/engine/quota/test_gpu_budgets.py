from datetime import UTC, datetime

import pytest

from gangline.model.facts import GangGone, QueueGone
from gangline.model.policy import Ground
from gangline.model.queue_rules import ANY_USER, GpuBudget, Period, UserLimits, WhenSpent
from gangline.model.rule_reasons import BudgetSpent
from gangline.model.stops import OverBudget
from tests.support.facts import Scene, key, node, queue, shape

HOUR, WEEK = 3600, 7 * 86400
MONDAY = datetime(2027, 3, 1, tzinfo=UTC).timestamp()
EIGHT_HOURS = GpuBudget(8, Period.WEEK)


def spending(*facts):
    """A scene in which `first` has used 4 GPUs of queue team since Monday began."""
    scene = Scene(node("n"), *facts)
    scene.gang("first", [shape(4)], queue="team", submitter="ann")
    assert scene.decide(now=MONDAY)
    return scene


def used(scene, name="team"):
    return {each.user: each.used for each in scene.status(name).budgets}


@pytest.mark.parametrize(
    ("period", "moment", "start", "end"),
    [
        (Period.WEEK, "2027-01-03T23:59", "2026-12-28", "2027-01-04"),
        (Period.WEEK, "2027-01-04T00:00", "2027-01-04", "2027-01-11"),
        (Period.MONTH, "2026-12-31T12:00", "2026-12-01", "2027-01-01"),
        (Period.MONTH, "2028-02-29T12:00", "2028-02-01", "2028-03-01"),
    ],
)
def test_periods_follow_the_calendar(period, moment, start, end):
    def seconds(text):
        return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()

    assert period.around(seconds(moment)) == (seconds(start), seconds(end))


def test_a_spent_budget_kills_nothing_and_new_jobs_wait_for_the_next_period():
    scene = spending(queue("team", budget=EIGHT_HOURS))
    scene.gang("late", [shape(1)], queue="team")
    scene.gang("no-gpus", [shape(0, 1)], queue="team")
    scene.gang("other", [shape(1)])
    assert set(scene.decide(now=MONDAY + 2 * HOUR)) == {"no-gpus-0", "other-0"}
    assert not scene.stopped
    assert scene.reason("late") == BudgetSpent("team", "", EIGHT_HOURS, MONDAY + WEEK)
    assert scene.explain("late").estimated_start == scene.engine.next_alarm == MONDAY + WEEK
    assert set(scene.decide(now=MONDAY + WEEK)) == {"late-0"}
    assert used(scene) == {"": 0}


def test_a_job_starts_while_any_of_the_budget_is_left():
    scene = spending(queue("team", budget=EIGHT_HOURS))
    scene.gang("late", [shape(1)], queue="team")
    assert scene.decide(now=MONDAY + 2 * HOUR - 1)


def test_spent_hours_survive_edits_and_a_restart_which_is_charged_for_too():
    scene = spending(queue("team", budget=EIGHT_HOURS))
    scene.learn(QueueGone("team"))
    scene.decide(now=MONDAY + HOUR / 2)
    scene.learn(queue("team", budget=EIGHT_HOURS, weight=2))
    scene.decide(now=MONDAY + HOUR / 2)
    scene.restart(MONDAY + HOUR)
    scene.gang("late", [shape(1)], queue="team")
    assert not scene.decide(now=MONDAY + 3 * HOUR)
    assert used(scene) == {"": 12}
    scene.learn(queue("team", budget=GpuBudget(13, Period.WEEK)))
    assert scene.decide(now=MONDAY + 3 * HOUR)


def test_a_new_budget_counts_the_jobs_that_run_already_from_the_start_of_the_period():
    scene = spending(queue("team"))
    scene.learn(queue("team", budget=EIGHT_HOURS))
    scene.decide(now=MONDAY + WEEK + HOUR)
    assert used(scene) == {"": 4}


def test_a_parents_budget_and_each_users_bind_apart():
    per_user = {ANY_USER: UserLimits(budget=EIGHT_HOURS)}
    org = queue("org", budget=GpuBudget(13, Period.MONTH), per_user=per_user)
    scene = spending(org, queue("team", parent="org"))
    for user in ("ann", "bo"):
        scene.gang(user, [shape(1)], queue="team", submitter=user)
    assert set(scene.decide(now=MONDAY + 2 * HOUR)) == {"bo-0"}
    assert scene.reason("ann").user == "ann"
    scene.gang("cy", [shape(1)], queue="team", submitter="cy")
    assert not scene.decide(now=MONDAY + 3 * HOUR)
    assert used(scene, "org") == {"": 13, "ann": 12, "bo": 1}


@pytest.mark.parametrize("restarts", [False, True])
def test_past_its_budget_a_job_runs_on_idle_gpus_whatever_it_claims(restarts):
    budget = GpuBudget(8, Period.WEEK, WhenSpent.PREEMPTIBLE)
    scene, now = spending(queue("team", guarantee=8, budget=budget)), MONDAY + 3 * HOUR
    scene.gang("extra", [shape(4)], queue="team", priority=9, preemptible=False)
    assert scene.decide(now=now)
    assert scene.engine.risk(key("extra")) == OverBudget()
    if restarts:
        scene.restart(now + 1)
    scene.gang("paying", [shape(4)])
    scene.decide(now=now + 2)
    assert {pod: reason.ground for pod, reason in scene.stopped.items()} == {
        "extra-0": Ground.BUDGET
    }
    assert set(scene.settle(now + 3)) == {"paying-0"}
    assert scene.evicted == ["extra-0"]
    assert set(scene.settle(MONDAY + WEEK)) == {"extra-0"}


def test_a_job_that_can_no_longer_start_holds_up_nobody_from_that_moment():
    scene = spending(queue("team", budget=EIGHT_HOURS))
    scene.change_terms("first", time_limit=100 * HOUR)
    scene.gang("large", [shape(8)], queue="team")
    scene.decide(now=MONDAY + 30)
    scene.gang("other", [shape(4)])
    assert not scene.decide(now=MONDAY + 60)
    assert scene.engine.next_alarm == MONDAY + 2 * HOUR
    assert set(scene.decide(now=MONDAY + 2 * HOUR)) == {"other-0"}


def test_a_job_that_has_evicted_starts_though_the_budget_runs_out_meanwhile():
    scene = spending(queue("team", guarantee=8, budget=EIGHT_HOURS))
    scene.gang("borrower", [shape(4)])
    scene.decide(now=MONDAY)
    scene.gang("owed", [shape(4)], queue="team")
    scene.decide(now=MONDAY + 2 * HOUR - 1)
    assert set(scene.settle(MONDAY + 2 * HOUR + 1)) == {"owed-0"}


def test_a_running_job_is_mended_though_the_budget_is_spent():
    scene = Scene(node("a"), node("b"), node("c"), queue("team", guarantee=16, budget=EIGHT_HOURS))
    scene.gang("pair", [shape(8)] * 2, queue="team")
    scene.gang("borrower", [shape(8)])
    lost = scene.decide(now=MONDAY)["pair-1"]
    scene.learn(node(lost, cordoned=True))
    scene.delete("pair-1")
    scene.pod("pair-2", shape(8), "pair")
    assert set(scene.settle(MONDAY + HOUR)) == {"pair-2"}


def test_the_hours_of_a_user_with_no_job_are_shown_after_a_restart():
    scene = spending(queue("team", per_user={ANY_USER: UserLimits(budget=EIGHT_HOURS)}))
    scene.delete("first-0")
    scene.engine.learn(GangGone(scene.gangs.pop(key("first")).key))
    scene.decide(now=MONDAY + HOUR)
    scene.restart(MONDAY + HOUR)
    scene.decide(now=MONDAY + HOUR)
    assert [(each.user, each.part_used) for each in scene.status("team").budgets] == [("ann", 0.5)]
