"""`rerun` of an operator's job, whose parts outlast it for a while."""

import signal
import subprocess

import pytest

from tests.support.commands import GANGLINE, eventually, running_beside
from tests.support.jobs import job_set, replicated_job
from tests.support.manifests import job

COMPLETED = {
    "type": "Completed",
    "status": "True",
    "reason": "AllJobsCompleted",
    "message": "",
    "lastTransitionTime": "2026-01-01T00:00:00Z",
}


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_the_new_run_waits_for_the_old_ones_parts_and_is_never_lost(
    cluster, install, is_interrupted
):
    def job_sets():
        return cluster.list("jobsets", "apis/jobset.x-k8s.io/v1alpha2")

    def let_go():
        cluster.patch(child, {"metadata": {"finalizers": None}})

    install("jobset/jobset.x-k8s.io_jobsets.yaml")
    cluster.create(parent := job_set("one", replicated_job("a", 1, 8)))
    cluster.patch(parent, {"status": {"conditions": [COMPLETED]}}, "/status")
    uid = job_sets()["one"]["metadata"]["uid"]
    owner = {"apiVersion": parent["apiVersion"], "kind": "JobSet", "name": "one", "uid": uid}
    child = job("one-a-0", 0, 8)
    child["metadata"] |= {
        "ownerReferences": [owner | {"controller": True}],
        "finalizers": ["example.com/slow"],
    }
    cluster.create(child)
    cluster.delete(child)

    flags = f"--kubeconfig={cluster.folder.kubeconfig}", "-n", cluster.namespace
    with running_beside([*GANGLINE, "rerun", "one", *flags]) as rerun:
        eventually(lambda: not job_sets() or rerun.poll() is not None)
        with pytest.raises(subprocess.TimeoutExpired):
            rerun.wait(2)
        assert not job_sets()
        if is_interrupted:
            rerun.send_signal(signal.SIGINT)
        else:
            let_go()
        assert rerun.wait(30) == 0
    assert job_sets()["one"]["metadata"]["uid"] != uid
    if is_interrupted:
        let_go()
