import subprocess

from tests.support.cluster import scheduled
from tests.support.commands import eventually
from tests.support.manifests import (
    claim,
    gang,
    job,
    label_is,
    mounts,
    node,
    pod,
    resource,
    volume,
)

FAKE = {"gangline.dev/fake": "true"}


def names(manifests):
    return [manifest["metadata"]["name"] for manifest in manifests]


def test_c1_interleaved_gangs_run_one_after_the_other(cluster, serve):
    cluster.each(cluster.create, [node(f"n{i}", gpus=1) for i in range(100)])
    scheduler = serve()
    a, b = gang("a", 100, 1), gang("b", 100, 1)
    cluster.create(*(each for pair in zip(a, b, strict=True) for each in pair))

    cluster.await_message("b-99", "room for 0")
    cluster.await_bound(*names(a))
    assert 'gangline_waiting_gangs{reason="NoRoom"} 1.0' in scheduler.fetch("/metrics")

    cluster.each(lambda each: cluster.patch(each, {"status": {"phase": "Succeeded"}}, "/status"), a)
    cluster.await_bound(*names(a + b))
    assert len(set(cluster.bound().values())) == 100


def test_c2_describe_tells_why_a_gang_waits(cluster, serve, binaries, tmp_path):
    serve()
    cluster.create(*(node(f"n{i}", gpus=1) for i in range(9)), *gang("g", 10, 1), pod("s", 1))

    condition = cluster.await_message("g-9", "it needs 10 pods (1 GPU each)")
    assert (condition["status"], condition["reason"]) == ("False", "Unschedulable")
    cluster.await_bound("s")
    eventually(lambda: cluster.events("Pod", "g-0"))
    flags = [f"--kubeconfig={cluster.folder.kubeconfig}", f"--cache-dir={tmp_path}"]
    command = [binaries / "kubectl", *flags, "-n", cluster.namespace, "describe", "pod", "g-0"]
    assert "room for 9 in all" in subprocess.check_output(command, text=True)


def test_c21_a_gang_starts_where_its_volume_is_once_the_claim_exists(cluster, serve):
    serve()
    cluster.create(node("a"), node("b"), *gang("g", 2, 1, volumes=mounts("data")))
    condition = cluster.await_message("g-1", "the volume claim data does not exist")
    assert condition["reason"] == "ClaimMissing"
    assert "GPU" not in condition["message"]

    cluster.create(volume("on-b", [label_is("kubernetes.io/hostname", "b")]), claim("data", "on-b"))

    cluster.await_bound("g-0", "g-1")
    assert set(cluster.bound().values()) == {"b"}
    assert "message" not in scheduled(cluster.list("pods")["g-1"])


def test_a_reasons_numbers_are_brought_up_to_date(cluster, serve):
    serve()
    pods = gang("g", 4, 1)
    cluster.create(node("n"), pods[0])
    cluster.await_message("g-0", "needs 4 pods and has 1")
    cluster.create(pods[1])
    cluster.await_message("g-0", "needs 4 pods and has 2")
    assert len(cluster.events("Pod", "g-0")) == 1


def test_jobs_run_whole_and_in_turn_and_a_sweep_runs_pod_by_pod(cluster, serve):
    serve()
    first, second = job("first", 2, 4, "2s"), job("second", 2, 4, "1s")
    sweep = job("sweep", 3, 8, "1s", completions=4)
    cluster.create(node("n", labels=FAKE), first)
    eventually(lambda: len(cluster.bound()) == 2)
    cluster.create(second, sweep)

    eventually(
        lambda: [cluster.get(j)["status"].get("succeeded") for j in (second, sweep)] == [2, 4]
    )
    assert {pod["status"]["phase"] for pod in cluster.list("pods").values()} == {"Succeeded"}
    events = dict(cluster.events("Job", "second"))
    assert events["FailedScheduling"].startswith("second waits: it needs room for 2 pods")
    assert events["Scheduled"] == "second starts with 2 pods on n"


def test_priority_classes_order_the_line(cluster, serve):
    cluster.create(resource("scheduling.k8s.io/v1", "PriorityClass", "high", value=10), node("n"))
    cluster.create(pod("a-plain", 8), pod("b-urgent", 8, priorityClassName="high"))
    serve()
    cluster.await_message("a-plain", "room for 0")
    cluster.await_bound("b-urgent")


def test_a_gated_pod_holds_its_gang_back(cluster, serve):
    serve()
    free, gated = gang("g", 2, 1)
    gated["spec"]["schedulingGates"] = [{"name": "example.com/wait"}]
    cluster.create(node("n"), free, gated)
    cluster.await_message("g-0", "pod g-1 is held by the scheduling gate example.com/wait")
    assert scheduled(cluster.get(gated))["reason"] == "SchedulingGated"

    cluster.patch(gated, {"spec": {"schedulingGates": None}})
    cluster.await_bound("g-0", "g-1")


def test_bad_objects_block_only_themselves_and_others_pods_are_left_alone(cluster, serve):
    serve()
    cluster.create(
        node("n"),
        *gang("words", 1, minimum="many"),
        *gang("billion", 1, minimum=10**9),
        pod("share", annotations={"gangline.dev/gpu-fraction": "half"}),
        pod("huge", cpu="9e30"),
        pod("theirs", schedulerName="other"),
        pod("good", 1),
    )
    cluster.await_message("words-0", "min-pods is 'many'; give a whole number")
    cluster.await_message("billion-0", "1,000,000,000 pods is over the limit")
    cluster.await_message("share", "'half' is not a part of a GPU")
    cluster.await_message("huge", "can never fit")
    cluster.await_bound("good")
    assert scheduled(cluster.list("pods")["theirs"]) == {}


def test_shared_cards_are_remembered_across_a_restart(cluster, serve):
    def sharer(name):
        return pod(name, annotations={"gangline.dev/gpu-fraction": "0.6"})

    first = serve()
    cluster.create(node("n", gpus=2, labels=FAKE), sharer("a"))
    cluster.await_bound("a")
    first.kill()
    serve()
    eventually(lambda: cluster.call("POST", cluster.path(sharer("b")), sharer("b"), allow=[500]))
    cluster.create(sharer("c"))

    cluster.await_message("c", "short of GPU memory")
    cluster.await_bound("a", "b")
    notes = {name: pod["metadata"]["annotations"] for name, pod in cluster.list("pods").items()}
    assert [notes[name]["gangline.dev/devices"] for name in "ab"] == ["0", "1"]
