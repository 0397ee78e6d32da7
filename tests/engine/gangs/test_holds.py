from gangline.model.decisions import Phase
from gangline.model.facts import BindFailed, Gang, Late, NodeGone, Role, Stage
from gangline.model.reasons import BindRefused, PodsMissing
from tests.support.facts import Scene, key, node, shape

LAUNCHER = shape(cpus=1)
MPI = (Role("worker", 2), Role("launcher", 1, Late(LAUNCHER, after=("worker",))))


def mpi_job(cpus=9):
    scene = Scene(node("a", cpus=cpus), node("b", cpus=8), eviction=False)
    scene.gang("mpi", [shape(8, cpus=8)] * 2, minimum=3, role="worker", roles=MPI)
    return scene


def test_a_late_launcher_gets_a_hold_that_nobody_else_can_take():
    scene = mpi_job()
    scene.gang("other", [LAUNCHER])
    assert sorted(scene.decide()) == ["mpi-0", "mpi-1"]

    scene.pod("launcher", LAUNCHER, "mpi", role="launcher")
    assert scene.decide() == {"launcher": "a"}


def test_a_gang_with_no_room_for_its_late_pod_does_not_start():
    assert mpi_job(cpus=8).decide() == {}


def test_a_late_pod_that_outgrew_its_hold_is_placed_ahead_of_the_line():
    scene = mpi_job()
    scene.decide()
    scene.learn(node("c", gpus=0, cpus=2))
    scene.gang("urgent", [shape(cpus=2)], priority=100)
    scene.pod("launcher", shape(cpus=2), "mpi", role="launcher")
    assert scene.decide() == {"launcher": "c"}


def test_a_holds_time_runs_only_once_its_pod_is_due():
    scene = mpi_job()
    scene.decide()
    scene.decide(now=5000)
    assert scene.engine.next_alarm is None

    for name in ("mpi-0", "mpi-1"):
        scene.change(name, stage=Stage.READY)
    scene.decide(now=6000)
    assert scene.engine.next_alarm == 6300
    scene.decide(now=6300)
    assert list(scene.stopped) == ["mpi-0", "mpi-1"]


def test_after_a_restart_holds_come_back_before_anything_starts():
    before = mpi_job()
    before.decide()
    scene = mpi_job()
    scene.learn(*before.pods.values())
    scene.gang("urgent", [LAUNCHER], priority=100)
    assert scene.decide() == {}


def pair():
    scene = Scene(node("a", gpus=1), node("b", gpus=1), eviction=False)
    scene.gang("g", [shape(1)] * 2)
    assert scene.decide() == {"g-0": "a", "g-1": "b"}
    scene.gang("rival", [shape(1)], priority=100)
    return scene


def test_a_failed_workers_room_is_held_for_its_replacement():
    scene = pair()
    scene.change("g-1", stage=Stage.FAILED)
    assert scene.decide() == {}
    assert (scene.phase("g"), scene.reason("g")) == (Phase.DAMAGED, PodsMissing(1, 2))

    scene.pod("heir", shape(1), "g")
    assert scene.decide(now=299) == {"heir": "b"}
    scene.decide(now=1000)
    assert (scene.phase("g"), list(scene.stopped)) == (Phase.RUNNING, [])


def test_a_pod_that_succeeded_counts_even_after_it_is_cleaned_up():
    scene = pair()
    scene.change("g-1", stage=Stage.SUCCEEDED)
    assert scene.decide() == {"rival-0": "b"}
    scene.delete("g-1")
    scene.decide(now=1)
    scene.decide(now=1000)
    assert (scene.phase("g"), list(scene.stopped)) == (Phase.RUNNING, [])


def test_deleting_a_gang_leaves_no_hold():
    scene = pair()
    scene.delete("g-0")
    assert scene.decide() == {}
    scene.delete("g-1")
    assert list(scene.decide()) == ["rival-0"]


def lost_node():
    scene = pair()
    scene.learn(NodeGone("b"))
    scene.delete("g-1")
    scene.pod("heir", shape(1), "g")
    assert scene.decide() == {}
    return scene


def test_c7_a_damaged_gang_has_first_call_on_a_repaired_node():
    scene = lost_node()
    scene.learn(node("b", gpus=1))
    assert scene.decide(now=30) == {"heir": "b"}


def test_c7_a_gang_that_is_not_mended_in_time_is_released_and_keeps_its_place():
    scene = lost_node()
    scene.delete("rival-0")
    scene.gang("younger", [shape(1)] * 2)
    scene.decide(now=299)
    assert list(scene.stopped) == []
    scene.decide(now=300)
    assert (list(scene.stopped), scene.phase("g")) == (["g-0"], Phase.STOPPING)

    scene.delete("g-0")
    scene.pod("again", shape(1), "g")
    scene.learn(node("b", gpus=1))
    assert sorted(scene.decide(now=301)) == ["again", "heir"]


def test_a_half_bound_gang_gathers_room_but_binds_only_when_all_of_it_fits():
    scene = Scene(node("n", gpus=3), eviction=False)
    scene.pod("other", shape(1), node="n")
    scene.gang("g", [shape(1)] * 3)
    scene.change("g-0", node="n")
    scene.gang("rival", [shape(1)], priority=100)
    assert scene.decide() == {}

    scene.delete("other")
    assert sorted(scene.decide()) == ["g-1", "g-2"]


def test_pods_that_were_never_seen_are_no_ground_for_stopping_the_rest():
    scene = Scene(node("n"), eviction=False)
    scene.gang("g", [shape(1)], minimum=2)
    scene.change("g-0", node="n")
    scene.decide()
    scene.decide(now=10_000)
    assert list(scene.stopped) == []


def test_a_refused_bind_keeps_its_room_and_is_tried_again_after_a_pause():
    scene = Scene(node("n", gpus=2), eviction=False)
    scene.gang("g", [shape(1)] * 2)
    scene.decide(confirm=False)
    scene.change("g-0", node="n")
    scene.learn(BindFailed("g-1", "denied", at=10))
    scene.gang("rival", [shape(1)], priority=100)

    assert scene.decide(now=10) == {}
    assert scene.reason("g") == BindRefused("g-1", "denied")
    assert scene.decide(now=scene.engine.next_alarm) == {"g-1": "n"}


def test_a_bind_that_is_always_refused_ends_in_release():
    scene = Scene(node("n", gpus=2), eviction=False)
    scene.gang("g", [shape(1)] * 2)
    scene.decide(confirm=False)
    scene.change("g-0", node="n")
    now = 0
    while not list(scene.stopped):
        scene.learn(BindFailed("g-1", "denied", now))
        scene.decide(now)
        now = scene.engine.next_alarm
        scene.decide(now, confirm=False)
    assert (now, list(scene.stopped)) == (300, ["g-0"])


def test_a_replacement_mends_the_gang_though_a_larger_elastic_pod_has_waited_longer():
    scene = Scene(node("n"), eviction=False)
    scene.gang("g", [shape(1), shape(1), shape(8)], minimum=2)
    scene.decide()
    scene.change("g-1", stage=Stage.FAILED)
    scene.pod("heir", shape(1), "g", created=5)
    assert scene.decide() == {"heir": "n"}


def test_after_a_restart_a_failure_that_was_made_good_is_no_damage():
    scene = Scene(node("n"), eviction=False)
    scene.gang("g", [shape(1)] * 2, minimum=3)
    scene.change("g-0", node="n")
    scene.delete("g-1")
    scene.pod("failed", shape(1), "g", node="n", stage=Stage.FAILED)
    scene.pod("heir", shape(1), "g", node="n", created=5)
    scene.decide()
    scene.decide(now=10_000)
    assert list(scene.stopped) == []


def test_raising_a_running_gangs_minimum_is_no_damage():
    scene = pair()
    scene.learn(Gang(key("g"), minimum=3))
    scene.pod("extra", shape(1), "g")
    scene.decide()
    scene.decide(now=10_000)
    assert (scene.phase("g"), list(scene.stopped)) == (Phase.RUNNING, [])
