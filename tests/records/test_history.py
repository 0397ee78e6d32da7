import asyncio
import gzip

import pytest

from gangline.errors import InputError
from gangline.live.persist import history as writing
from gangline.model import replace
from gangline.model.facts import Ending, Gang, GangKey, Node, Pod, PodGone, Stage, Tenure, Terms
from gangline.model.predictions import Accuracy
from gangline.model.quantity import GPU
from gangline.model.shape import Shape, Share
from gangline.records import history
from gangline.records.history import History
from gangline.records.snapshot import Snapshot
from gangline.records.state import State
from gangline.views.usage import COLUMNS, usage

HOUR, KEY = 3600, GangKey("lab", "train")
NODE = Node("n", {GPU: 8, "pods": 9}, gpu_model="H100", gpu_mib=80_000)
BASE = [NODE, Gang(KEY, terms=Terms("vision"))]


def pod(uid, gpus, started, **fields):
    shape = Shape(((GPU, gpus),)) if gpus >= 1 else Shape(share=Share(mib=int(80_000 * gpus)))
    return Pod(uid, "lab", uid, shape, gang=KEY, node="n", tenure=Tenure(started), **fields)


def write(folder, start, end, records, changes=()):
    times = sorted({*range(start + 10, end + 1, 10), *dict(changes)})
    lines = [history.next_line(at, dict(changes).get(at, ())) for at in times]
    path = folder / history.file_name(start)
    path.write_bytes(
        b"".join([history.first_line(Snapshot(start, records), follows_on=False), *lines])
    )
    return path


@pytest.fixture
def interrupted(tmp_path):
    """Recorded in hours 1 and 3, and not in hour 2."""
    through, lost, ended = pod("through", 2, 0), pod("lost", 1, 0), pod("ended", 4, 0)
    brief = {1.5 * HOUR: [pod("brief", 0.25, 1.5 * HOUR)], 1.75 * HOUR: [PodGone("brief")]}
    write(tmp_path, HOUR, 2 * HOUR, [*BASE, through, lost, ended], brief)
    done = replace(ended, stage=Stage.SUCCEEDED, ending=Ending(2.5 * HOUR))
    write(tmp_path, 3 * HOUR, 4 * HOUR, [*BASE, through, done, pod("new", 1, 2.75 * HOUR)])
    return tmp_path


def test_usage_outlives_restarts_and_deleted_pods_and_reports_the_gap(interrupted):
    found = usage(History(interrupted), None, None, COLUMNS)
    hours = 2 * 3 + 1 + 4 * 1.5 + 0.25 * 0.25 + 1.25
    assert found.rows == [
        {"queue": "vision", "namespace": "lab", "model": "H100", "gpu_hours": hours}
    ]
    assert [(gap.start, gap.seconds) for gap in found.gaps] == [("1970-01-01T02:00:00Z", HOUR)]


def test_a_period_cuts_the_hours_and_what_was_never_recorded_is_a_gap(interrupted):
    found = usage(History(interrupted), 3.5 * HOUR, 5 * HOUR, ["model"])
    assert found.rows == [{"model": "H100", "gpu_hours": 1.5}]
    assert [(gap.start, gap.seconds) for gap in found.gaps] == [("1970-01-01T04:00:00Z", HOUR)]


def test_a_history_is_read_at_any_time(interrupted):
    def pods(at):
        return {
            each.uid for each in History(interrupted).snapshot(at).records if isinstance(each, Pod)
        }

    assert pods(1.6 * HOUR) == {"through", "lost", "ended", "brief"}
    assert pods(None) == pods(3 * HOUR) == {"through", "ended", "new"}
    with pytest.raises(InputError, match="begins only at"):
        pods(0.5 * HOUR)


@pytest.mark.parametrize(("tail", "notes"), [(b'{"at": 200, "rec', 0), (b"\0\0\n{}\n", 1)])
def test_a_file_that_was_cut_short_or_damaged_is_read_that_far(tmp_path, tail, notes):
    path = write(tmp_path, 100, 130, BASE)
    path.write_bytes(path.read_bytes() + tail)
    read = History(tmp_path)
    assert [step.at for step in read.steps()] == [100, 110, 120, 130]
    assert len(read.notes) == notes


def test_a_damaged_file_costs_only_its_own_time_and_a_newer_one_is_refused(interrupted):
    first = min(interrupted.iterdir())
    first.write_bytes(b"\0\0\n")
    found = usage(History(interrupted), None, None, COLUMNS)
    assert (found.gpu_hours, len(found.notes)) == (3, 1)
    first.write_text('{"format": "gangline-history", "version": 2}\n')
    with pytest.raises(InputError, match="version 2, and this release reads up to 1"):
        usage(History(interrupted), None, None, COLUMNS)


async def test_files_are_rotated_and_compressed_with_nothing_lost(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_MOST_BYTES", 300)
    monkeypatch.setattr(writing, "_PAUSE", 0.001)
    writer, state, told = writing.HistoryWriter(tmp_path, None), State(BASE), []
    task = asyncio.create_task(writer.run(lambda now: Snapshot(now, list(state)), lambda: True))
    while len(list(tmp_path.glob("*.gz"))) < 3:
        await asyncio.sleep(0.002)
        told.append(pod(f"p{len(told)}", 1, 0))
        writer.record(writing.time.time(), state.apply(told[-1:]), Accuracy())
    await writer.close()
    task.cancel()
    steps = list(History(tmp_path).steps())
    assert [each for step in steps for each in step.changes if isinstance(each, Pod)] == told
    assert not any(step.unseen_since for step in steps)
    assert gzip.decompress(min(tmp_path.glob("*.gz")).read_bytes()).startswith(
        b'{"format":"gangline-history"'
    )
