"""What the real operators once did, replayed through the dialects and the engine."""

import msgspec
import pytest

from gangline.dialects.core import keys
from gangline.dialects.reader.reader import Reader
from gangline.dialects.registry import kind_of
from gangline.engine import Engine
from gangline.model.decisions import Admit, Bind, Evict, Stop
from tests.support.recordings import FOLDER, play

PODS = {"mpi": 3, "pytorch": 2, "ray": 4}
MODES = {
    "mpi": ("alone", "volcano", "kueue"),
    "pytorch": ("alone", "volcano", "plugins", "kueue"),
    "ray": ("alone", "yunikorn", "volcano", "kueue"),
}


@pytest.mark.parametrize(
    ("operator", "mode"), [(name, mode) for name in MODES for mode in MODES[name]]
)
def test_two_jobs_that_each_need_the_whole_cluster_take_turns(operator, mode):
    reader, engine = Reader(), Engine()
    admitted, bound, with_gpus = set(), {}, {}

    def decide():
        for fact in reader.take():
            engine.learn(fact)
        for decision in engine.decide(0):
            assert not isinstance(decision, Stop | Evict)
            if isinstance(decision, Admit):
                admitted.add(decision.gang.name)
            elif isinstance(decision, Bind):
                for each in decision.placements:
                    bound[each.pod.uid] = decision.gang.name
                    if each.pod.shape.uses_gpus:
                        with_gpus[each.pod.uid] = decision.gang.name
        assert len(set(with_gpus.values())) <= 1

    # Whatever the record shows a scheduler to have done, the engine must decide just before.
    for item, is_deleted in play(FOLDER / f"{operator}-{mode}.jsonl"):
        meta, kind = item["metadata"], kind_of(item["apiVersion"], item["kind"])
        if keys.ADMITTED in meta.get("annotations", {}) and "ownerReferences" not in meta:
            decide()
            assert meta["name"] in admitted
        if item["kind"] == "Pod" and item["spec"].get("nodeName"):
            decide()
            assert meta["uid"] in bound
        if is_deleted:
            reader.delete(kind, (meta.get("namespace", ""), meta["name"]), meta["uid"])
        else:
            reader.update(kind, msgspec.convert(item, kind.fields))
        if is_deleted or item.get("status", {}).get("phase") == "Succeeded":
            with_gpus.pop(meta["uid"], None)

    assert sorted(bound.values()) == ["one"] * PODS[operator] + ["two"] * PODS[operator]
    assert admitted == ({"one", "two"} if mode == "kueue" else set())
