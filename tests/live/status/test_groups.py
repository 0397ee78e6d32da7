"""PodGroups, under their projects' own CRDs."""

from tests.support.commands import eventually
from tests.support.manifests import coscheduling_group, node, pod, volcano_group, volcano_pod

VOLCANO = "volcano/scheduling.volcano.sh_podgroups.yaml"
COSCHEDULING = "scheduler-plugins/scheduling.x-k8s.io_podgroups.yaml"


def set_phase(cluster, pods, phase):
    for each in pods:
        cluster.patch(each, {"status": {"phase": phase}}, "/status")


def test_a_volcano_group_installed_after_the_start_goes_through_its_phases(
    cluster, serve, install, uninstall
):
    uninstall("podgroups.scheduling.volcano.sh")
    serve("--scheduler-name=gangline", "--scheduler-name=volcano")
    install(VOLCANO)
    group = volcano_group("train", minMember=3, minTaskMember={"ps": 1, "worker": 2})
    cluster.create(node("n"), group)
    cluster.await_status(group, phase="Inqueue")

    workers = [volcano_pod(f"worker-{i}", "train", "worker", gpus=4) for i in range(3)]
    cluster.create(*workers)
    cluster.await_message("worker-0", "it needs 1 pod of role ps and has 0")
    (condition,) = eventually(lambda: cluster.get(group)["status"]["conditions"])
    assert (condition["type"], condition["reason"]) == ("Unschedulable", "NotEnoughPodsOfTask")

    members = [*workers[:2], volcano_pod("ps", "train", "ps")]
    cluster.create(members[-1])
    cluster.await_bound("worker-0", "worker-1", "ps")
    set_phase(cluster, members, "Running")
    status = cluster.await_status(group, phase="Running", running=3)
    assert [each["type"] for each in status["conditions"]] == ["Scheduled"]

    cluster.delete(workers[2])
    set_phase(cluster, members, "Succeeded")
    cluster.await_status(group, phase="Completed", running=0, succeeded=3)


def test_a_scheduler_plugins_group_waits_for_its_object(cluster, serve, install):
    install(COSCHEDULING)
    serve()
    members = [pod(name, 4, labels={"scheduling.x-k8s.io/pod-group": "pair"}) for name in "ab"]
    theirs, group = (
        coscheduling_group("theirs", minMember=1),
        coscheduling_group("pair", minMember=2),
    )
    cluster.create(node("n"), theirs, *members)
    cluster.await_message("a", "its PodGroup.scheduling.x-k8s.io pair does not exist")

    cluster.create(group)
    cluster.await_bound("a", "b")
    cluster.await_status(group, phase="Scheduling")
    set_phase(cluster, members, "Running")
    cluster.await_status(group, phase="Running", running=2)
    set_phase(cluster, members, "Succeeded")
    cluster.await_status(group, phase="Finished", succeeded=2)
    assert "status" not in cluster.get(theirs)


def test_a_group_that_does_not_decode_blocks_only_itself(cluster, serve, install):
    install(VOLCANO, loosen=True)
    cluster.create(
        node("n"), volcano_group("bad", minMember="two"), volcano_group("good", minMember=1)
    )
    cluster.create(volcano_pod("a", "bad"), volcano_pod("b", "good"))
    serve()
    cluster.await_message("a", "spec.minMember")
    cluster.await_bound("b")
