"""What a sandbox did, the simulator does again from its history."""

import csv

from gangline.model.facts import Pod
from gangline.records.history import History
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.jobs import cluster_queue, flavor, queued, quota
from tests.support.manifests import GPU, job, priority_class


def test_a_history_replays_in_the_same_start_order(box, tmp_path):
    limit = {"gangline.dev/time-limit": "1h"}
    box.create(
        priority_class("urgent", 100),
        flavor("any"),
        *cluster_queue("team", quota({"any": 32}, (GPU,))),
    )
    jobs = [
        job("first", 3, 8, "4s", limit),
        job("whole", 4, 8, "2s", limit),
        queued(job("admitted", 2, 8, "1s", {"gangline.dev/time-limit": "2h"})),
        job("backfill", 1, 8, "1s", {"gangline.dev/time-limit": "1m"}),
        job("urgent", 3, 8, "1s", limit, {"priorityClassName": "urgent"}),
    ]
    for each in jobs:
        box.create(each)
        name = each["metadata"]["name"]
        eventually(lambda each=each, name=name: box.events("Job", name))
    for each in jobs:
        box.await_status(each, succeeded=each["spec"]["completions"])
    eventually(
        lambda: (
            [j["state"] for j in gangline_json("jobs", "--from", box.folder.history)["jobs"]]
            == ["succeeded"] * 5
        )
    )

    records = (record for step in History(box.folder.history).steps() for record in step.changes)
    bound = {r.uid: r.gang.name for r in records if isinstance(r, Pod) and r.node}
    out = tmp_path / "placements.csv"
    assert gangline("simulate", box.folder.history, "--placements", out).returncode == 0
    replayed = [row["job"] for row in csv.DictReader(out.read_text().splitlines())]

    assert list(dict.fromkeys(replayed)) == list(dict.fromkeys(bound.values()))
    assert list(dict.fromkeys(replayed)) != [each["metadata"]["name"] for each in jobs]
