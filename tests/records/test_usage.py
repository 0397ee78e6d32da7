"""Reports by user, job and month, and of idle hours."""

from datetime import UTC, datetime

import pytest

from gangline.errors import GanglineError, InputError
from gangline.model.facts import Gang, GangKey, GpusIdle, Node, Pod, PodGone, Tenure, Terms
from gangline.model.quantity import GPU
from gangline.model.shape import Shape
from gangline.records import history
from gangline.records.anonymous import anonymised
from gangline.records.history import History
from gangline.records.snapshot import Snapshot, encode_snapshot, read_snapshot
from gangline.sim.run import report_on
from gangline.sim.scenario import Scenario
from gangline.views.jobs import list_jobs
from gangline.views.overview import overview
from gangline.views.usage import usage
from gangline.views.view import View
from gangline.web.usage import report
from tests.support.commands import gangline

HOUR = 3600
APRIL = int(datetime(2026, 4, 1, tzinfo=UTC).timestamp())
NOTEBOOK, SECRET = GangKey("lab", "notebook"), GangKey("bank", "secret")


def running(key, gpus, user, sweep=None):
    shape, tenure = Shape(((GPU, gpus), ("pods", 1))), Tenure(APRIL - HOUR)
    pod = Pod(key.name, key.namespace, key.name, shape, gang=key, node="n", tenure=tenure)
    return pod, Gang(key, terms=Terms(submitter=user), sweep=sweep)


CLUSTER = [
    Node("n", {GPU: 8, "pods": 9}),
    *running(NOTEBOOK, 2, "ann"),
    *running(SECRET, 4, "mallory"),
    *running(GangKey("lab", "tune-0"), 1, "ann", GangKey("lab", "tune")),
    *running(GangKey("lab", "tune-1"), 1, "ann", GangKey("lab", "tune")),
]


def write(folder, start, end, changes=None):
    """Times are hours from the start of April."""
    start, end = (round(APRIL + HOUR * each) for each in (start, end))
    changes = {APRIL + HOUR * at: records for at, records in (changes or {}).items()}
    lines = [history.next_line(at, changes.get(at, ())) for at in range(start, end + 1, 60)]
    first = history.first_line(Snapshot(start, CLUSTER), follows_on=False)
    (path := folder / history.file_name(start)).write_bytes(b"".join([first, *lines]))
    return path


def idle(since):
    return [GpusIdle(NOTEBOOK, None if since is None else APRIL + HOUR * since)]


def rows(folder, *by, since=None):
    return [tuple(row.values()) for row in usage(History(folder), since, None, by).rows]


def test_hours_add_up_by_user_job_and_month(tmp_path):
    write(tmp_path, -1, 2, {1: [PodGone("secret")]})
    assert rows(tmp_path, "job") == [("bank/secret", 8), ("lab/notebook", 6), ("lab/tune", 6)]
    assert rows(tmp_path, "month", "user") == [
        ("2026-03", "ann", 4),
        ("2026-03", "mallory", 4),
        ("2026-04", "ann", 8),
        ("2026-04", "mallory", 4),
    ]


def test_a_spell_that_is_told_again_after_an_outage_or_a_restart_counts_once(tmp_path):
    write(tmp_path, -1, 1, {-0.25: idle(-0.5), 0.25: idle(None), 0.5: idle(-0.5)})
    write(tmp_path, 2, 4, {2.25: idle(2), 2.5: idle(-0.5), 3: idle(None)})
    assert rows(tmp_path, "month") == [("2026-03", 8, 1), ("2026-04", 32, 6)]
    result = gangline("usage", tmp_path, "--by", "user", "-n", "lab", "-o", "csv")
    assert result.stdout == "user,gpu_hours,idle_gpu_hours\nann,20.000000,7.000000\n"


def test_the_files_long_before_a_period_are_not_read(tmp_path):
    oldest, *_ = [write(tmp_path, hour, hour + 1) for hour in range(4)]
    oldest.write_text('{"format": "gangline-history", "version": 99}\n')
    assert rows(tmp_path, "namespace", since=APRIL + 2.5 * HOUR) == [("bank", 6), ("lab", 6)]


def test_a_namespaces_report_names_nothing_of_another_even_if_the_history_is_damaged(tmp_path):
    with write(tmp_path, 0, 1).open("a") as file:
        file.write('{"at": 1, "records": [{"secret": {}}]}\n')
    query = {"by": "user,job"}
    assert "secret" in report(tmp_path, query, "", discreet=False).notes[0]
    found = report(tmp_path, query, "lab", discreet=True)
    assert (found.gpu_hours, len(found.notes)) == (4, 1)
    assert not any(word in str(found) for word in ("secret", "mallory", "bank", str(tmp_path)))


@pytest.mark.parametrize(
    "query", [{"by": "colour"}, {"since": "nan"}, {"until": "1e99"}, {"since": "9", "until": "1"}]
)
def test_a_bad_request_for_a_report_is_refused(tmp_path, query):
    with pytest.raises(InputError):
        report(tmp_path, query, "", discreet=False)


def test_serve_says_that_it_keeps_no_history():
    with pytest.raises(GanglineError, match="keeps no history"):
        report(None, {}, "", discreet=False)


def test_a_snapshot_keeps_idleness_even_without_names(tmp_path):
    taken = Snapshot(APRIL + 2 * HOUR, [*CLUSTER, *idle(0.5)])
    (path := tmp_path / "now.json").write_bytes(encode_snapshot(anonymised(taken)))
    assert '{"GpusIdle":{"gang":["team-' in path.read_text()
    view = View.of(read_snapshot(path))
    (job,) = (each for each in list_jobs(view).jobs if each.idle_since)
    assert job.message == "2 GPUs idle for 1h30m, wasting 3.0 GPU-hours"
    whole = overview(view)
    assert (whole.idle_gpus, whole.idle_gpu_hours, whole.idle_jobs) == (2, 3, [job])


def test_a_replay_wastes_what_its_history_did(tmp_path):
    write(tmp_path, -1, 3, {0.25: idle(0), 1: idle(None), 2.25: idle(2)})
    replayed = report_on(Scenario.of_recording(History(tmp_path)))
    assert usage(History(tmp_path), None, None, ["queue"]).idle_gpu_hours == 4
    assert replayed.idle_gpu_hours == 4
