"""What the reader tells the engine about moving a job."""

import pytest

from gangline.model.moves import Moved
from tests.support.manifests import job, node, pod
from tests.support.world import World


def blocked(mark, **template):
    """A Job on the one node that `big` fits, and another node with room for the Job."""
    world = World(node("from", labels={"disk": "local"}))
    world.apply(job("small", 1, 4, annotations={"gangline.dev/movable": mark}, template=template))
    world.add_job_pod("small", "small-0")
    world.decide()
    world.apply(node("to", gpus=4), pod("big", 8))
    world.decide(1)
    return world


@pytest.mark.parametrize(
    ("mark", "template", "moves"),
    [
        ("true", {}, True),
        ("False", {}, False),
        ("true", {"nodeSelector": {"disk": "local"}}, False),
    ],
)
def test_a_marked_job_moves_if_its_template_lets_it(mark, template, moves):
    reasons = blocked(mark, **template).engine.reasons().values()
    assert any(isinstance(each, Moved) for each in reasons) == moves


def test_a_mark_that_cannot_be_read_is_the_jobs_reason():
    assert "does not say if it is movable" in str(blocked("yes").reason("small"))
