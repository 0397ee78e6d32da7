"""The engine's effort, counted in steps and turns so that no test needs a stopwatch."""

from gangline.model.facts import Gang, Stage, Tenure, Terms
from tests.support.facts import key


def steps_of(scene, now=0):
    """The steps that the next pass takes."""
    work = scene.engine._state.cluster.work
    before = work.steps
    scene.decide(now)
    return work.steps - before


def record_turns(scene):
    """A list that gets the name of each gang whose turn in line comes from now on."""
    pending, names = scene.engine._state.pending, []
    first = pending.first

    def recording_first():
        if position := first():
            names.append(position.gang.name)
        return position

    pending.first = recording_first
    return names


def run_on(scene, where, name, pod_shape, terms=None, **fields):
    """Add a gang of one pod that is running already, which costs no placement."""
    scene.learn(Gang(key(name), terms=terms or Terms()))
    scene.pod(name, pod_shape, name, node=where, stage=Stage.READY, tenure=Tenure(0), **fields)
