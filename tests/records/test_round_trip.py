"""Random histories of the engine's own tests, through a file."""

from collections import Counter

import pytest

from gangline.model.decisions import Bind, Evict
from gangline.records.anonymous import anonymised
from gangline.records.history import Step
from gangline.records.snapshot import Snapshot, encode_snapshot, read_snapshot
from gangline.records.state import State, as_records
from gangline.sim.recordings.split import take_apart
from gangline.sim.scenario import Scenario
from gangline.views.view import View
from tests.engine.sharing_trial import SharingTrial
from tests.engine.trial import Trial


@pytest.fixture(
    scope="module", params=[(kind, seed) for kind in (Trial, SharingTrial) for seed in range(3)]
)
def steps(request):
    kind, seed = request.param
    trial, state, steps = kind(seed, Counter()), State(), []
    changed = trial.history.begin()
    for _ in range(60):
        for fact in (*changed, *trial.history.step(), *trial.history.step()):
            trial.engine.learn(fact)
        changed = []
        trial.note_successes()
        trial.check_pass()
        trial.check_partial_gangs_end()
        steps.append(
            Step(trial.history.now, state.replace_with(as_records(trial.history.everything())))
        )
    return steps


def snapshots(steps):
    state = State()
    for number, step in enumerate(steps):
        state.apply(step.changes)
        if number % 10 == 9:
            yield Snapshot(step.at, list(state))


def decisions(snapshot):
    """With nodes by their place in name order, and pods by UID."""
    engine = View.of(snapshot, decide=False).engine
    rows = {node.name: row for row, node in enumerate(engine.nodes())}
    made = engine.decide(snapshot.at)
    binds = [
        (p.pod.uid, rows[p.node], p.devices)
        for d in made
        if isinstance(d, Bind)
        for p in d.placements
    ]
    victims = [pod.uid for d in made if isinstance(d, Evict) for s in d.stops for pod in s.pods]
    return binds, victims, sorted(reason.code for reason in engine.reasons().values())


def test_a_snapshot_holds_the_same_facts(steps, tmp_path):
    for snapshot in snapshots(steps):
        (tmp_path / "s.json").write_bytes(encode_snapshot(snapshot))
        assert read_snapshot(tmp_path / "s.json") == snapshot


def test_replacing_names_changes_no_decision(steps):
    for snapshot in snapshots(steps):
        assert decisions(anonymised(snapshot)) == decisions(snapshot)


def test_any_history_replays_within_its_time(steps):
    simulation = Scenario(take_apart(steps), until=steps[-1].at).play()
    assert simulation.runs
    assert all(steps[0].at <= run.start <= steps[-1].at for run in simulation.runs)
