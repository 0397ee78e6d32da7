"""The design's promises, on a real API server, while everything around the scheduler fails."""

import os
from collections import Counter

import pytest

from gangline.kube.credentials import Login
from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
from tests.faults import workload
from tests.faults.checker import Checker
from tests.faults.havoc import PATIENCE, Havoc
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
            with Checker(credentials.server, credentials.tls, workload.SEEN, PATIENCE) as checker:
                havoc.run(FAULTS)
                eventually(lambda: checker.violations or is_over(havoc), 300, pause=1)
        finally:
            print(havoc.report())
            havoc.close()
    grounds = Counter(ground for held in checker.evictions.grounds.values() for ground in held)
    print(
        f"{checker.events} events; evictions by ground: {dict(grounds)}; at most, a gang was "
        f"partial for {checker.longest['partial']:.1f} s, "
        f"and owed room for {checker.longest['owed']:.1f} s"
    )
    assert checker.violations == []
    assert grounds["guarantee"]
    assert checker.evictions.claims
    assert checker.events > 10 * len(havoc.jobs)
    assert not [copy.log for copy in havoc.copies if "Traceback" in copy.log.read_text()]
