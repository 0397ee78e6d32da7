"""What keeps a trial apart from the rest of a cluster, and a namespace to its own quota."""

import subprocess

from tests.support.chart import rendered
from tests.support.cluster import Cluster, kubeconfig_as
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.manifests import GPU, container, job, node, pod, queue, resource

QUEUE = "gangline.dev/queue"
EDITOR = resource(
    "rbac.authorization.k8s.io/v1",
    "Role",
    "editor",
    rules=[{"apiGroups": ["", "batch"], "resources": ["pods", "jobs"], "verbs": ["*"]}],
)


def test_a_trial_and_kube_scheduler_keep_to_their_own_nodes(cluster, serve, kube_scheduler):
    outside = Cluster(cluster.folder, f"{cluster.namespace}-outside")
    outside.add_namespace(outside.namespace)
    serve("--node-taint=trial", f"--only-namespace={cluster.namespace}")
    kube_scheduler()
    cluster.create(node("ours", taints=[{"key": "trial", "effect": "NoSchedule"}]), node("theirs"))
    forger = pod("forger", 1, annotations={"gangline.dev/devices": "0"})
    eventually(lambda: outside.admits(forger) and not cluster.admits(forger))
    outside.create(pod("stranger", 1))
    theirs = [pod(f"theirs-{n}", 8, schedulerName="default-scheduler") for n in range(2)]
    cluster.create(pod("ours-0", 4), pod("ours-1", 8), *theirs)
    cluster.await_message("ours-1", "(4 GPUs free, on 1 node)")
    cluster.await_message("theirs-1", "untolerated taint")
    assert cluster.bound() == {"ours-0": "ours", "theirs-0": "theirs"}
    assert not outside.bound()
    shown = gangline_json("nodes", "--kubeconfig", cluster.folder.kubeconfig)["nodes"]
    assert [each["name"] for each in shown] == ["ours"]
    outside.clean()


def test_no_edit_moves_or_shrinks_the_charge_of_what_runs(
    cluster, serve, token, tmp_path, binaries
):
    def kubectl(*arguments):
        command = [
            binaries / "kubectl",
            f"--kubeconfig={config}",
            f"--cache-dir={tmp_path}",
            *arguments,
        ]
        return subprocess.run(command, capture_output=True, text=True).stderr

    def used():
        queues = gangline_json("queues", "--kubeconfig", cluster.folder.kubeconfig)["queues"]
        return {each["name"]: each["used"][GPU] for each in queues if each["used"]}

    serve()
    cluster.grant(EDITOR)
    config = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    half = pod("half", labels={QUEUE: "capped"}, annotations={"gangline.dev/gpu-fraction": "0.5"})
    fake = node("n", labels={"gangline.dev/fake": "true"})
    cluster.create(fake, queue("capped", cap={GPU: 5}), job("train", 1, 4, queue="capped"), half)
    eventually(lambda: len(cluster.bound()) == 2)

    eventually(
        lambda: (
            "cannot be changed"
            in kubectl("annotate", "--dry-run=server", "pod/half", "gpu-memory=1")
        )
    )
    for edit in ("gpu-fraction=0.01", "gpu-fraction-", "charged-to=default", "started-"):
        assert "cannot be changed" in kubectl(
            "annotate", "--overwrite", "pod/half", f"gangline.dev/{edit}"
        )
    assert not kubectl("label", "--overwrite", "job/train", "pod/half", f"{QUEUE}=default")
    assert used() == {"capped": 4.5}


def test_naming_a_new_queue_is_no_way_out_of_the_namespaces_own(cluster, serve):
    serve()
    cluster.create(node("n"), queue("capped", cap={GPU: 1}))
    cluster.patch(
        resource("v1", "Namespace", cluster.namespace), {"metadata": {"labels": {QUEUE: "capped"}}}
    )
    cluster.create(pod("sly", 8, labels={"yunikorn.apache.org/queue": "root.mine"}))
    cluster.await_message("sly", "queue capped may use 1 GPU")


def test_the_chart_can_forbid_gpu_pods_that_bypass_the_scheduler(cluster):
    def is_refused(manifest):
        return not cluster.call(
            "POST", f"{cluster.path(manifest)}?dryRun=All", manifest, allow=[422]
        )

    policies = rendered(forbidBypass={"enabled": True})
    cluster.create(*(each for each in policies if each["kind"].startswith("Validating")))
    eventually(lambda: is_refused(pod("p", 1, schedulerName="default-scheduler")))
    assert is_refused(pod("p", 1, nodeName="n"))
    assert is_refused(
        pod("p", containers=[container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])])
    )
    hidden = container(env=[{"name": "NVIDIA_VISIBLE_DEVICES"}])  # As on an MPIJob's launcher.
    assert not is_refused(pod("p", containers=[hidden]))
    assert not is_refused(pod("p", 1))
    assert not is_refused(pod("p", cpu=1, schedulerName="default-scheduler"))
    cluster.each(cluster.delete, cluster.made)
    eventually(lambda: not is_refused(pod("p", 1, nodeName="n")))


def test_a_node_is_drained_by_its_deadline_and_a_job_moves(cluster, serve):
    serve()
    where = "--kubeconfig", cluster.folder.kubeconfig
    cluster.create(
        *(node(name, labels={"gangline.dev/fake": "true"}) for name in "ab"), job("train", 1, 8)
    )
    eventually(lambda: list(cluster.bound().values()) == ["a"])
    assert "not found" in gangline("drain", "a", "typo", "--by=0s", *where).stderr
    assert "drain-by" not in str(cluster.get(node("a")))
    assert gangline("drain", "a", "--by=1s", *where).returncode == 0
    eventually(lambda: list(cluster.bound().values()) == ["b"])
    assert "node a is being drained" in dict(cluster.events("Job", "train"))["Drained"]
