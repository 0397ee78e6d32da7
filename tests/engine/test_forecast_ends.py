"""A forecast must end soon, though the future that it plays would go on for ever."""

from unittest.mock import Mock

from gangline.engine.explain import forecast
from gangline.model.facts import Admission, Gang, Late, Role
from tests.support.facts import Scene, key, node, shape


def test_a_job_that_is_admitted_and_released_again_and_again_is_left_out(monkeypatch):
    monkeypatch.setattr(forecast.Future, "_make_late_pods", Mock())  # Its pods never come.
    monkeypatch.setattr(forecast, "run_pass", passes := Mock(wraps=forecast.run_pass))
    scene = Scene(node("n"))
    roles = (Role("worker", 1, Late(shape(1))),)
    scene.learn(Gang(key("podless"), roles=roles, admission=Admission.WANTED))
    scene.gang("endless", [shape(4)])
    scene.gang("behind", [shape(8)])
    scene.decide()
    assert scene.engine.forecasts([key("behind")])[key("behind")].by_limits is None
    assert 3 < passes.call_count < 30
