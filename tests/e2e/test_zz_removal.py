"""Losing the leader, and then all of Gangline. Its name has it run last."""

import subprocess

from tests.e2e.workloads import leader_of, real_pod
from tests.support.commands import eventually, gangline


def test_the_standby_takes_over_and_uninstalling_leaves_jobs_alone(system, cluster):
    first = leader_of(system)
    subprocess.run(["kubectl", "delete", "pod", "-n", system.namespace, first], check=True)
    cluster.create(runner := real_pod("runner", "exec sleep 999", 1))
    cluster.await_status(runner, phase="Running")
    assert leader_of(system) not in ("", first)

    subprocess.run(["helm", "uninstall", "gangline", "-n", system.namespace, "--wait"], check=True)
    eventually(lambda: not system.list("pods"))
    for plural in (
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
        "validatingadmissionpolicies",
    ):
        path = f"/apis/admissionregistration.k8s.io/v1/{plural}"
        eventually(lambda path=path: not system.call("GET", path)["items"])
    assert cluster.get(runner)["status"]["phase"] == "Running"
    assert cluster.call("GET", "/apis/batch.volcano.sh/v1alpha1/jobs")
    findings = gangline("doctor").stdout
    assert "Gangline has not run here" in findings
    assert not [
        line for line in findings.splitlines() if line.startswith("problem") and "GPUs" not in line
    ]
