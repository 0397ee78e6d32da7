import csv
from collections import Counter, defaultdict

import pytest

from gangline.errors import InputError
from gangline.inputs.cluster import cluster_nodes
from tests.support.commands import gangline_json
from tests.support.simulating import simulate

OWN = "job,submit,duration,gpus,pods\na,0,100.5,8,1\nb,10,1m,0.5,2\n"


@pytest.fixture
def replay(tmp_path):
    def run(text, nodes=1, **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        out, cluster = tmp_path / "out.csv", cluster_nodes(nodes, None)
        report = simulate(cluster, trace=tmp_path / "t.csv", placements=out, **options)
        return report, out.read_text().splitlines()[1:]

    return run


@pytest.mark.parametrize(
    "text",
    [
        OWN,
        OWN.replace("100.5", "1.005E+02"),
        OWN.replace("\n", "\r\n").encode("utf-8-sig"),
        OWN.replace(",", "\t").encode("utf-16"),
        OWN.replace(",", ";").replace(".", ","),
        "My jobs\n\n" + OWN.replace("job,submit", " Job , SUBMIT").replace("\nb", "\n,,,,\nb"),
    ],
    ids=["plain", "exponent", "windows", "unicode text", "semicolons", "title and blank rows"],
)
def test_our_own_format_however_it_was_saved(replay, text):
    report, rows = replay(text)
    assert rows == [
        "a,h100-0,0|1|2|3|4|5|6|7,0,100.5,finished",
        "b,h100-0,0,100.5,160.5,finished",
        "b,h100-0,0,100.5,160.5,finished",
    ]
    assert [(each.size, each.mean) for each in report.waits] == [
        ("1 GPU", 90.5),
        ("5 to 8 GPUs", 0),
    ]
    assert report.gpu_hours == pytest.approx((8 * 100.5 + 60) / 3600)


def test_a_large_microsoft_job_is_a_gang_of_eight_gpu_pods(replay):
    header = "job_id,submission_time,duration,num_gpu\n"
    report, rows = replay(f"{header}z,0,9,1\nbig,0,5,12\nhuge,1,5,24\n", nodes=2)
    assert [row.split(",")[2].count("|") + 1 for row in rows] == [1, 8, 4]
    assert (report.jobs[2].reason, report.jobs[2].started) == ("NeverFits", None)


def test_fill_keeps_file_order_and_never_tries_again(replay):
    text = "job,submit,duration,gpus\nlate,50,1,6\nrefused,0,1,4\nfits,0,1,2\n"
    report, rows = replay(text, fill=True)
    assert rows == ["late,h100-0,0|1|2|3|4|5,50,,running", "fits,h100-0,6|7,0,,running"]
    assert (report.final_allocation, report.jobs[1].reason) == (1, "NoRoom")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("c,1,2", "this row has 3 fields"),
        ("c,1,2,many,1", "gpus: 'many' is not a number"),
        ("c,-1,2,1,1", "submit: '-1' is not a duration"),
        ("c,1,nan,1,1", "duration: 'nan' is not a duration"),
        ('c,"1,200",2,1,1', "submit: the ',' in '1,200' could mean two things"),
        ("c,1,2,1.5,1", "gpus is 1.5"),
        ("c,1,2,1,1000000000", "a gang of 1,000,000,000 pods is over the limit"),
        ("Total,10,160.5,8.5,3", "this looks like a row of totals"),
        ("Sum:,,,8.5,", "this looks like a row of totals"),
        ("Grand total,3", "this looks like a row of totals"),
        ("a,1,2,1,1", "job a is on line 2 too"),
    ],
)
def test_a_broken_row_is_named(replay, row, message):
    with pytest.raises(InputError, match=f"t.csv:4: {message}"):
        replay(f"{OWN}{row}\n")


@pytest.mark.parametrize("name", ["sum", "total"])
@pytest.mark.parametrize("above", ["", "a,0,10,1,1\n", "a,0,5,1,1\nb,0,5,2,1\n"])
def test_a_job_may_be_called_what_a_row_of_totals_is(replay, name, above):
    report, _ = replay(f"job,submit,duration,gpus,pods\n{above}{name},0,10,1,1\n")
    assert {job.name: job.started for job in report.jobs}[name] == 0


def test_a_point_that_may_group_thousands_is_not_guessed(replay):
    with pytest.raises(InputError, match=r"t.csv:2: duration: the '.' in '1.200' could mean two"):
        replay("job;submit;duration;gpus\na;0;1.200;1\n")


def read(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def peaks(stays):
    """The most that was booked at once, for each key of (key, start, end, amount)."""
    steps, level, peak = [], Counter(), Counter()
    for key, start, end, amount in stays:
        steps += [(float(start), amount, key), (float(end or "inf"), -amount, key)]
    for _, amount, key in sorted(steps):
        level[key] += amount
        peak[key] = max(peak[key], level[key])
    return peak


@pytest.mark.slow
def test_itp_cluster04_replays_whole_gangs_with_no_card_booked_twice(shared, tmp_path):
    trace, out = shared / "traces/itp/cluster04.csv", tmp_path / "out.csv"
    gangline_json("simulate", "--nodes", 72, "--trace", trace, "--placements", out)

    rows, by_job = read(out), defaultdict(list)
    for row in rows:
        by_job[row["job"]].append(row)
    assert len(by_job) == 15_802
    for job in read(trace):
        pods = by_job[job["job_id"]]
        ((start, end),) = {(int(pod["start"]), int(pod["end"])) for pod in pods}
        assert (end - start, start >= int(job["submission_time"])) == (int(job["duration"]), True)
        assert sum(len(pod["devices"].split("|")) for pod in pods) == int(job["num_gpu"])
    cards = peaks(
        ((row["node"], card), row["start"], row["end"], 1)
        for row in rows
        for card in row["devices"].split("|")
    )
    assert (len(cards), max(cards.values())) == (576, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "flags"), [("default", []), ("gpuspec33", ["--fill"])])
def test_alibaba_lists_keep_to_each_nodes_cpu_memory_model_and_cards(shared, tmp_path, name, flags):
    folder, out = shared / "traces/openb", tmp_path / "out.csv"
    node_list, trace = (
        folder / "openb_node_list_gpu_node.csv",
        folder / f"openb_pod_list_{name}.csv",
    )
    report = gangline_json(
        "simulate", "--cluster", node_list, "--trace", trace, "--placements", out, *flags
    )
    assert (report["nodes"], report["gpus"], len(report["jobs"])) == (1213, 6212, 8152)

    nodes, pods = {n["sn"]: n for n in read(node_list)}, {p["name"]: p for p in read(trace)}
    rows, stays = read(out), []
    for row in rows:
        pod, node, when = pods[row["job"]], nodes[row["node"]], (row["start"], row["end"])
        cards = [card for card in row["devices"].split("|") if card]
        assert len(cards) == int(pod["num_gpu"])
        assert all(int(card) < int(node["gpu"]) for card in cards)
        assert not pod["gpu_spec"] or node["model"] in pod["gpu_spec"].split("|")
        stays += [((row["node"], card), *when, int(pod["gpu_milli"])) for card in cards]
        stays += [((row["node"], r), *when, int(pod[r])) for r in ("cpu_milli", "memory_mib")]
    used = peaks(stays)
    assert all(peak <= int(nodes[name].get(what, 1000)) for (name, what), peak in used.items())

    def still_fits(pod, name, node):
        cards = [1000 - used[name, str(card)] for card in range(int(node["gpu"]))]
        return (
            (not pod["gpu_spec"] or node["model"] in pod["gpu_spec"].split("|"))
            and all(
                used[name, r] + int(pod[r]) <= int(node[r]) for r in ("cpu_milli", "memory_mib")
            )
            and sum(free >= int(pod["gpu_milli"]) for free in cards) >= int(pod["num_gpu"])
        )

    refused = sorted(pods.keys() - {row["job"] for row in rows})
    assert bool(refused) == bool(flags)
    assert not any(
        still_fits(pods[each], *node) for each in refused[:200] for node in nodes.items()
    )


@pytest.mark.parametrize("size", ["nodes", "maxNodes"])
@pytest.mark.parametrize(("other", "runs"), [("H100-80GB-HBM3", True), ("H100-NVL", False)])
def test_a_job_keeps_to_one_of_the_models_that_its_name_matches(tmp_path, size, other, runs):
    trace, cluster = tmp_path / "trace.csv", tmp_path / "cluster.yaml"
    trace.write_text("job,submit,duration,gpus,pods,gpu_model\nwide,0,1h,8,2,H100\n")
    cluster.write_text(
        "pools:\n"
        "  - {name: a, nodes: 1, gpuModel: NVIDIA-H100-80GB-HBM3}\n"
        f"  - {{name: b, {size}: 1, gpuModel: NVIDIA-{other}}}\n"
    )
    (job,) = gangline_json("simulate", "--trace", trace, "--cluster", cluster)["jobs"]
    assert (job["started"] is not None) == runs
