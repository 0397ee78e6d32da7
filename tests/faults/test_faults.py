"""The design's promises, on a real API server, while everything around the scheduler fails."""

import os

import pytest

from gangline.kube.credentials import Login
from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
from tests.faults import workload
from tests.faults.checker import Checker
from tests.faults.havoc import Havoc
from tests.support.cluster import Cluster
from tests.support.commands import eventually

FAULTS = int(os.environ.get("GANGLINE_TEST_FAULTS", "20"))
SEED = int(os.environ.get("GANGLINE_TEST_FAULT_SEED", "1"))


def is_over(havoc):
    havoc.end_whole_trainings()
    return not havoc.unfinished()


@pytest.mark.slow
@pytest.mark.timeout(400 + 10 * FAULTS)
def test_the_promises_hold_through_faults(binaries, tmp_path):
    folder = Folder(tmp_path / "sandbox")
    with sandbox(folder, binaries, Plan([], scheduler=False)):
        credentials = Login(folder.kubeconfig).load()
        havoc = Havoc(Cluster(folder), binaries, tmp_path, SEED)
        try:
            with Checker(credentials.server, credentials.tls, 8, workload.CAPS, 30) as checker:
                havoc.run(FAULTS)
                eventually(lambda: checker.violations or is_over(havoc), 300, pause=1)
        finally:
            print(havoc.report())
            havoc.close()
    print(
        f"{checker.events} events; a gang was partial for {checker.longest_partial:.1f} s at most"
    )
    assert checker.violations == []
    assert checker.events > 10 * len(havoc.jobs)
    assert not [copy.log for copy in havoc.copies if "Traceback" in copy.log.read_text()]


@pytest.mark.parametrize(
    ("pods", "violation"),
    [
        ([("gang", "default", 1, 8), ("gang", "default", 1, 1)], "n is overbooked"),
        ([("shares", "default", 1, 0)] * 3, "the card ('n', '0') is overbooked"),
        ([("gang", "capped", 1, 3)], "queue capped is over its cap"),
        ([("gang", "default", 2, 1)], "j has stayed partial"),
    ],
)
def test_the_checker_finds_each_kind_of_violation(pods, violation):
    checker, seen = Checker("", None, 8, {"capped": 2}, patience=-1), []
    for uid, sort in enumerate(pods):
        pod = workload.make("j", *sort, "1s", nodeName="n")["spec"]["template"]
        pod["metadata"] |= {"uid": uid, "name": "p"}
        pod["metadata"]["annotations"]["gangline.dev/devices"] = "0"
        seen.append(pod | {"status": {"phase": "Running"}})
    checker.see(seen)
    assert checker.violations == [violation]
