"""Files that a released version wrote. They never change, and must always open whole."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from msgspec import inspect

from gangline.client.defaults import spec_of
from gangline.dialects.dra.selectors import Selectors
from gangline.live.persist.state import SavedState
from gangline.records import codec
from gangline.records.snapshot import Stored, encode_snapshot, read_snapshot
from gangline.records.state import KINDS
from tests.support.commands import gangline, gangline_json

V1 = Path(__file__).parents[1] / "fixtures" / "v1"
JOBS = {
    "tune": ("running", None),
    "notebook": ("running", None),
    "claimer": ("running", None),
    "brief": ("succeeded", None),
    "train": ("waiting", "OverQuota"),
    "huge": ("waiting", "NeverFits"),
}


def stored_fields():
    """Each field's default, which a file leaves out, and the members of each enumeration."""
    found, left = {}, list(inspect.multi_type_info([Stored, Selectors, *KINDS]))
    while left:
        kind = left.pop()
        if isinstance(kind, inspect.EnumType):
            found[kind.cls.__name__] = {each.name: each.value for each in kind.cls}
        elif not hasattr(kind, "fields"):
            parts = msgspec.structs.astuple(kind)
            parts = [each for p in parts for each in (p if isinstance(p, tuple) else [p])]
            left += [each for each in parts if isinstance(each, inspect.Type)]
        elif kind.cls.__name__ not in found:
            is_list = isinstance(kind, inspect.NamedTupleType)
            found[kind.cls.__name__] = {
                (f"{place} " if is_list else "") + field.encode_name: default_of(field)
                for place, field in enumerate(kind.fields)
            }
            left += [field.type for field in kind.fields]
    return found


def default_of(field):
    if field.required:
        return "(required)"
    is_made = field.default is msgspec.NODEFAULT
    return codec.plain(field.default_factory() if is_made else field.default)


def test_no_stored_field_is_renamed_or_has_another_default_and_none_is_newly_required():
    now = stored_fields()
    for name, fields in json.loads((V1 / "fields.json").read_text()).items():
        assert {field: now[name].get(field, "(gone)") for field in fields} == fields
        assert "(required)" not in [now[name][field] for field in now[name].keys() - fields]


def test_a_snapshot_loses_nothing():
    kept = V1 / "snapshot.json"
    assert json.loads(encode_snapshot(read_snapshot(kept))) == json.loads(kept.read_text())


@pytest.mark.parametrize("name", ["snapshot.json", "history"])
def test_a_recording_gives_the_answers_that_its_cluster_did(name):
    jobs = gangline_json("jobs", "-A", "--from", V1 / name)["jobs"]
    assert {job["name"]: (job["state"], job["reason"]) for job in jobs} == JOBS


def test_a_history_replays_and_adds_up():
    jobs = gangline_json("simulate", V1 / "history")["jobs"]
    starts = {job["name"]: job["started"] for job in jobs if job["started"] is not None}
    assert sorted(starts, key=starts.get)[:2] == ["tune", "brief"]
    rows = gangline_json("usage", V1 / "history", "--by", "queue")["rows"]
    hours = {row["queue"]: row["gpu_hours"] for row in rows}
    assert hours == pytest.approx({"default": 0.01426, "vision": 0.0981}, rel=1e-3)


def test_past_use_settings_and_saved_flags(tmp_path, monkeypatch):
    notes = msgspec.json.decode((V1 / "state.json").read_text(), type=SavedState)
    assert "vision" in {each.queue for each in notes.memory.usage}
    assert gangline("serve", "--check", "--config", V1 / "config.yaml").returncode == 0

    (tmp_path / "gangline").mkdir()
    shutil.copy(V1 / "run.yaml", tmp_path / "gangline")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    spec = spec_of({}, ["train"])
    assert (spec.image, spec.min_pods, spec.time, spec.env) == ("torch", 2, "12h", {"SEED": "1"})
