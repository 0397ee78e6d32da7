"""Start estimates on a cluster whose jobs declare no time limit."""

import json
from functools import partial

import pytest

from tests.support import manifests
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.manifests import node

FAKE = {"gangline.dev/fake": "true"}
pod = partial(
    manifests.pod, restartPolicy="Never", annotations={"gangline.dev/fake-duration": "1h"}
)


@pytest.fixture
def flags(cluster):
    cluster.create(node("n", labels=FAKE))
    return f"--kubeconfig={cluster.folder.kubeconfig}", f"--namespace={cluster.namespace}"


@pytest.fixture
def primer(tmp_path):
    rows = (f"train-{index},0,2h,8" for index in range(20))
    (path := tmp_path / "past.csv").write_text("\n".join(["job,submit,duration,gpus", *rows]))
    return f"--prime={path}"


def bind(cluster, name):
    binding = {"metadata": {"name": name}, "target": {"name": "n"}}
    cluster.call("POST", f"/api/v1/namespaces/{cluster.namespace}/pods/{name}/binding", binding)


def saved_memory(cluster):
    path = "/api/v1/namespaces/kube-system/configmaps/gangline-state"
    saved = cluster.call("GET", path, allow=[404])
    return json.loads(saved["data"]["v1.json"])["memory"] if saved else {}


@pytest.fixture(autouse=True)
def no_earlier_state(cluster):
    path = "/api/v1/namespaces/kube-system/configmaps/gangline-state"
    cluster.call("DELETE", path, allow=[404])
    yield
    cluster.call("DELETE", path, allow=[404])


def test_estimates_are_shown_scored_and_kept_over_a_restart(
    cluster, serve, flags, primer, tmp_path
):
    first = serve(primer, f"--history={tmp_path / 'history'}")
    cluster.create(pod("train-a", 8))
    cluster.await_bound("train-a")
    cluster.create(pod("train-b", 8))
    cluster.await_message("train-b", "room")

    answer = gangline_json("why", "train-b", *flags)
    estimate = answer["estimate"]
    assert (answer["estimated_start"], estimate["basis"]) == (None, "20 earlier jobs")
    assert answer["as_of"] < estimate["earliest"] < estimate["start"] < estimate["latest"]
    assert "and probably between" in answer["message"]
    running, waiting = gangline("jobs", *flags).stdout.splitlines()[1:]
    assert "ends in 2h (" in running and "starts in 2h (" in waiting
    preview = json.loads(
        gangline("run", "--dry-run", "--gpus=8", "--image=x", "-ojson", *flags, "true").stdout
    )
    assert preview["estimate"]["basis"] == "20 earlier jobs"

    eventually(lambda: saved_memory(cluster).get("predictions"), pause=0.5)
    cluster.finish("train-a")
    eventually(lambda: 'estimates{outcome="early"} 1.0' in first.fetch("/metrics"), pause=0.5)
    eventually(lambda: saved_memory(cluster)["accuracy"]["early"], pause=0.5)
    usage = gangline("usage", tmp_path / "history").stdout
    assert "0 of 1 job (0%) started within the estimated range, 1 before it" in usage

    first.kill()
    serve("--lease-duration=2s", "--lease-name=second")
    cluster.create(pod("train-c", 8))
    cluster.await_message("train-c", "room")
    assert gangline_json("why", "train-c", *flags)["estimate"]["basis"] == "21 earlier jobs"
    replayed = "simulate", "--nodes=1", f"--prime={tmp_path / 'history'}", "--estimate-every=1"
    (later := tmp_path / "later.csv").write_text("job,submit,duration,gpus\na,0,9,8\nb,0,9,8")
    basis = gangline_json(*replayed, f"--trace={later}")["jobs"][1]["estimate"]["basis"]
    assert basis.endswith("1 earlier job")


def test_another_schedulers_finished_pods_are_enough_for_a_reader(cluster, flags):
    theirs = {"gpus": 8, "schedulerName": "volcano"}
    for index in range(6):
        cluster.create(done := pod(f"done-{index}", **theirs))
        bind(cluster, f"done-{index}")
        cluster.await_status(done, phase="Running")
        cluster.finish(f"done-{index}")
        cluster.await_status(done, phase="Succeeded")
    cluster.create(pod("runs", nodeName="n", **theirs), pod("waits", **theirs))
    answer = gangline_json("why", "waits", *flags)
    assert (answer["foreign"], answer["estimate"]["basis"]) == (True, "6 earlier jobs")


def test_a_shadow_estimates_and_scores_another_schedulers_starts(cluster, serve, flags, primer):
    theirs = {"gpus": 8, "schedulerName": "volcano"}
    shadow = serve("--shadow", primer)
    cluster.create(pod("train-a", nodeName="n", **theirs), pod("train-b", **theirs))
    asked = "jobs", f"--server=http://{shadow.address}", *flags
    jobs = eventually(lambda: (found := gangline_json(*asked)["jobs"])[1:] and found)
    assert jobs[1]["estimate"]["basis"] == "20 earlier jobs"
    eventually(lambda: "gangline_forecast_gangs 1.0" in shadow.fetch("/metrics"), pause=0.5)
    cluster.finish("train-a")
    bind(cluster, "train-b")
    eventually(lambda: 'estimates{outcome="early"} 1.0' in shadow.fetch("/metrics"), pause=0.5)
