"""The manifest with which an ended job is submitted again."""

import msgspec

from gangline.client.rerunning import as_new
from gangline.dialects.core.store import Store
from gangline.dialects.pods.marks import Marks, set_marks
from gangline.dialects.registry import DIALECTS
from tests.support.jobs import kueue_job, labelled, pytorch_job

TIMED_OUT = {"gangline.dev/suspended": "time-limit", "gangline.dev/user": "bo"}


def again(manifest):
    dialect = DIALECTS[manifest["kind"]]
    manifest["metadata"] |= {"uid": "old", "resourceVersion": "7"}
    return as_new(manifest, dialect, msgspec.convert(manifest, dialect.kind.fields), Store())


def test_a_job_that_ran_out_of_time_is_not_suspended_and_keeps_its_dependencies():
    after = {"gangline.dev/after": "prepare"}
    old = pytorch_job("torch", 1, runPolicy={"suspend": True}) | {"status": {"conditions": []}}
    new = again(labelled(old, {}, TIMED_OUT | after | {"gangline.dev/begin": "2h"}))
    assert new["metadata"] == {"name": "torch", "labels": {}, "annotations": after}
    assert (new["spec"]["runPolicy"], "status" in new) == ({"suspend": False}, False)


def test_a_queued_job_asks_for_its_whole_size_and_any_flavor_again():
    old = labelled(kueue_job("queued", 2, 1), {}, TIMED_OUT | {"gangline.dev/parallelism": "4"})
    old["spec"] |= {"suspend": False, "selector": {"matchLabels": {"controller-uid": "old"}}}
    labelled(old["spec"]["template"], {"controller-uid": "old"})
    set_marks(old["spec"]["template"], Marks(node_selector={"flavor": "spot"}))
    spec = again(old)["spec"]
    assert (spec["suspend"], spec["parallelism"], "selector" in spec) == (True, 4, False)
    assert "nodeSelector" not in spec["template"]["spec"]
    assert spec["template"]["metadata"]["labels"] == {}
