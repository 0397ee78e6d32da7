"""What the real operators once did around an eviction or an update, replayed through the engine."""

from collections import Counter

import msgspec
import pytest

from gangline.dialects.core import keys
from gangline.dialects.core.objects import parse_timestamp
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import kind_of
from gangline.engine import Engine
from gangline.model.decisions import Admit, Bind, Evict, Stop
from tests.support.recordings import FOLDER, play

PODS = {"jobset": 3, "trainer": 2, "lws": 2, "spark": 3, "appwrapper": 3}
MODES = ("alone", "kueue")


class Replay:
    """Whatever the record shows a scheduler to have done, the engine must decide just before."""

    def __init__(self, name):
        self.bound, self.admitted, self.stopped = {}, set(), set()
        self._reader, self._engine, self._now = Reader(), Engine(), 0
        for item, is_deleted in play(FOLDER / f"{name}.jsonl"):
            meta, kind = item["metadata"], kind_of(item["apiVersion"], item["kind"])
            notes = meta.get("annotations", {})
            self._now = max(self._now, parse_timestamp(meta["creationTimestamp"]))
            if keys.ADMITTED in notes and "ownerReferences" not in meta:
                self._expect(meta["name"], self.admitted)
            if item["kind"] == "Pod" and item["spec"].get("nodeName"):
                self._expect(meta["uid"], self.bound)
            if notes.keys() & {keys.EVICTED_FOR, keys.SUSPENDED, keys.SECONDS_USED}:
                self._expect(meta["name"][:3], self.stopped)
            if is_deleted:
                self._reader.delete(kind, (meta.get("namespace", ""), meta["name"]), meta["uid"])
            else:
                self._reader.update(kind, msgspec.convert(item, kind.fields))
            if item["kind"] == "Pod" and not item["spec"].get("nodeName"):
                self._decide()

    def _expect(self, name, decided):
        if name not in decided:
            self._decide()
        assert name in decided

    def _decide(self):
        for fact in self._reader.take():
            self._engine.learn(fact)
        for decision in self._engine.decide(self._now):
            match decision:
                case Admit(gang):
                    self.admitted.add(gang.name)
                case Bind(gang, placements):
                    self.bound |= {each.pod.uid: gang.name[:3] for each in placements}
                case Stop() | Evict():
                    stops = decision.stops if isinstance(decision, Evict) else [decision]
                    self.stopped |= {each.gang.name[:3] for each in stops}

    @property
    def turns(self):
        return Counter(self.bound.values())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("operator", PODS)
def test_an_evicted_job_runs_again_and_so_does_the_one_behind_it(operator, mode):
    replay, pods = Replay(f"{operator}-{mode}"), PODS[operator]
    assert replay.stopped == {"one"}
    assert replay.turns == {"one": 2 * pods, "urg": 2, "two": pods}


@pytest.mark.parametrize("mode", ["volcano", "yunikorn"])
def test_spark_applications_take_turns_under_a_batch_scheduler(mode):
    replay = Replay(f"spark-{mode}")
    assert (replay.stopped, replay.turns) == (set(), {"one": 3, "two": 3})


@pytest.mark.parametrize("mode", MODES)
def test_a_leader_worker_set_rolls_while_another_job_waits_for_its_room(mode):
    replay = Replay(f"rolling-{mode}")
    assert (replay.stopped, replay.turns) == (set(), {"one": 8})
