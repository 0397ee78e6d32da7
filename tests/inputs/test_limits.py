"""Each limit on input is exact, and is found without reading what comes after it."""

import gzip
import json
import tracemalloc
from pathlib import Path

import pytest
import yaml

from gangline import yaml_text
from gangline.errors import InputError
from gangline.inputs import cluster, tables, text
from gangline.inputs.documents import parse_documents
from gangline.records import codec, history
from gangline.records.history import History
from gangline.records.snapshot import Snapshot, encode_snapshot, read_snapshot
from gangline.sim import traces
from gangline.sim.check import check
from gangline.sim.manifests import load
from tests.support.commands import gangline, one_line_error
from tests.support.manifests import job, pod

BROKEN = "\n---\n]"
HEADER = "job,submit,duration,gpus,pods\n"
FIRST_LINE = history.first_line(Snapshot(0.0, []), follows_on=False)


def parse(text):
    return list(parse_documents(Path("f.yaml"), text))


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def trace(saved):
    return lambda text: traces.read_trace(saved("t.csv", text), [], timed=True)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_the_limit_on_values_is_for_each_object(monkeypatch):
    monkeypatch.setattr(yaml_text, "MAX_VALUES", 10)
    most = "{a: [1, 2, 3, 4, 5, 6, 7]}"
    assert len(parse(f"{most}\n---\nkind: List\nitems:\n- {most}\n- {most}")) == 3
    with pytest.raises(InputError, match=r"f\.yaml:4: this has over 10 keys and values"):
        parse(f"kind: List\nitems:\n- {most}\n- {most.replace('7', '7, 8')}{BROKEN}")


@pytest.mark.parametrize(
    ("head", "each"), [("a: 1\n", "---\n"), ("kind: List\nitems:\n", "- {}\n")]
)
def test_documents_and_items_count_as_objects(monkeypatch, head, each):
    monkeypatch.setattr(yaml_text, "MAX_OBJECTS", 4)
    assert parse(head + each * 3)
    with pytest.raises(InputError, match=r"f\.yaml:[56]: the file passes 4 objects"):
        parse(head + each * 4 + BROKEN)


def test_the_limit_on_depth_holds_through_aliases():
    nested = "[" * 99 + "x" + "]" * 99
    assert parse(f"a: &a {nested}\nb: *a")
    with pytest.raises(InputError, match="nested more than 100 deep"):
        parse(f"a: [{nested}]")
    with pytest.raises(InputError, match="aliases expand too far"):
        parse(f"a: &a {nested}\nb: [*a]")


@pytest.mark.parametrize(
    "bomb",
    [
        f"a: &a {'x' * 10**5}\nb: [{'*a, ' * 3000}]",
        "a0: &a0 [x]\n"
        + "".join(f"a{n + 1}: &a{n + 1} {{{f'*a{n} : 1,' * 9}}}\n" for n in range(9)),
    ],
    ids=["a long text", "in keys"],
)
def test_aliases_cannot_hide_their_size(bomb):
    with pytest.raises(InputError, match="aliases expand too far"):
        parse(bomb)


def test_tag_directives_are_limited():
    lines = [f"%TAG !t{n}! x\n" for n in range(1001)]
    assert parse("".join(lines[1:]) + "---\na: b" + " %TAG" * 2000)
    with pytest.raises(InputError, match="over 1,000 %TAG lines"):
        parse("".join(lines) + "---\na: b")


def test_a_dump_takes_memory_of_a_few_times_its_size():
    item = pod("p")
    item["spec"]["containers"][0]["env"] = [{"name": f"V{n}", "value": "x"} for n in range(50)]
    dump = "kind: List\nitems:\n" + yaml.safe_dump([item]) * 200
    assert peak_of(lambda: parse(dump)) < 10 * len(dump)


def test_a_huge_name_is_not_repeated_in_every_note(saved):
    made = pod("p" * 10**5, annotations={f"gangline.dev/x{n}": "1" for n in range(50)})
    notes = check([saved("p.json", json.dumps(made, indent=1))]).notes
    assert len({note.line for note in notes}) == 50
    assert max(len(note.message) for note in notes) < 400


def test_every_repeat_of_a_name_is_refused(saved):
    found = check([saved("p.yaml", yaml.safe_dump_all([pod("p") for _ in range(4)]))])
    assert (len(found.gangs), found.refusals) == (1, 3)


def test_a_small_file_cannot_give_many_pods_many_labels(saved, monkeypatch):
    monkeypatch.setattr(load, "MAX_LABELS", 99)
    made = job("j", 10)
    made["spec"]["template"]["metadata"] = {"labels": {f"l{n}": "" for n in range(10)}}
    (note,) = check([saved("j.json", json.dumps(made))]).notes
    assert "pass 99 labels" in note.message


def test_pools_are_refused_before_all_their_nodes_are_made(saved, monkeypatch):
    monkeypatch.setattr(cluster, "MAX_NODES", 50)
    pools = saved("c.yaml", "pools: [{nodes: 51}, {nodes: 1, name: NO_NAME}]")
    with pytest.raises(InputError, match="more than 50 nodes"):
        cluster.read_cluster(pools)
    monkeypatch.setattr(cluster, "MAX_TRAITS", 100)
    with pytest.raises(InputError, match="pass 100 labels, resources and taints"):
        cluster.read_cluster(pools)


def test_a_file_that_is_too_large_is_not_read(tmp_path):
    with (tmp_path / "f").open("wb") as file:
        file.truncate(text.MAX_BYTES + 1)

    def read():
        with pytest.raises(InputError, match="over 256 MiB"):
            text.read_text(tmp_path / "f")

    assert peak_of(read) < 2**20


def test_a_pipe_is_read_whole_and_within_the_limit():
    shown = gangline("simulate", "/dev/stdin", input=yaml.safe_dump(job("piped", 1)))
    assert "1 of 1 job ran" in shown.stdout
    assert "over 256 MiB" in one_line_error(gangline("check", "/dev/zero"))


@pytest.mark.parametrize("submit", ["0", "2026-03-01", "13/03/2026"])
def test_a_trace_is_read_only_as_far_as_its_first_mistake(trace, submit):
    unreadable = "x" * 200_000
    with pytest.raises(InputError, match=":3: job a is on line 2 too"):
        trace(HEADER + f"a,{submit},1,1,1\n" * 10_001 + unreadable)


@pytest.mark.parametrize(
    ("header", "row"),
    [(HEADER, "j{},0,{},1,2\n"), ("job_id,submit_time,duration,num_gpu\n", "j{},0,{},9\n")],
)
def test_a_traces_pods_are_counted_ahead_of_its_rows(trace, monkeypatch, header, row):
    monkeypatch.setattr(traces, "MAX_PODS", 20)
    monkeypatch.setattr(traces, "_COUNT_AFTER", 2)
    assert len(trace(header + "".join(row.format(n, 1) for n in range(10)) + ",,\n\n")) == 10
    with pytest.raises(InputError, match=":12: the trace passes 20 pods"):
        trace(header + "".join(row.format(n, 1 if n < 5 else "bad") for n in range(11)))


@pytest.mark.parametrize("field", [",", ',"\n"'])
def test_a_row_has_a_limit_on_its_fields_over_all_its_lines(trace, monkeypatch, field):
    monkeypatch.setattr(tables, "MAX_FIELDS", 30)
    assert len(trace(HEADER + f"a,0,1,1,1{field * 25}\nb,0,1,1,1{field * 25}\n")) == 2
    with pytest.raises(InputError, match=":2: this row has over 30 fields"):
        trace(HEADER + f"a,0,1,1,1{field * 26}\n")


@pytest.mark.parametrize(("filler", "words"), [(b" ", "384 MiB"), (b"\n", "2,000,000 lines")])
def test_a_history_that_unpacks_to_too_much_is_never_held(saved, filler, words):
    packed = gzip.compress(FIRST_LINE) + gzip.compress(filler * 10**7, 1) * 41
    path = saved("history-0.jsonl.gz", packed)

    def read():
        with pytest.raises(InputError, match=words):
            list(History(path).steps())

    assert peak_of(read) < 2**24


def test_a_history_goes_on_after_a_file_that_is_too_large(saved, monkeypatch):
    monkeypatch.setattr(history, "MAX_LINES", 2)
    saved("history-0.jsonl", FIRST_LINE + history.next_line(1, []) * 2)
    read = History(saved("history-1.jsonl", FIRST_LINE + history.next_line(2, [])).parent)
    assert [step.at for step in read.steps()] == [0, 2]
    (note,) = read.notes
    assert "history-0.jsonl:1: it holds over 2 lines" in note


def test_a_recording_has_a_limit_on_its_values(saved, monkeypatch):
    monkeypatch.setattr(codec, "MAX_VALUES", 50)
    flood = b'"records":[' + b"{}," * 30 + b"{}"
    snapshot = encode_snapshot(Snapshot(0.0, []))
    assert read_snapshot(saved("s.json", snapshot)).records == []
    with pytest.raises(InputError, match="over 50 values"):
        read_snapshot(saved("s.json", snapshot.replace(b'"records":[', flood)))
    with pytest.raises(InputError, match="over 50 values"):
        History(saved("history-0.jsonl", FIRST_LINE.replace(b'"records":[', flood))).snapshot()
