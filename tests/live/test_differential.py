"""The real kube-scheduler and `gangline serve` judge the same pods on the same nodes."""

import os
from collections import Counter

import pytest

from tests.live.fit_cases import NODES, Case
from tests.support.cluster import scheduled
from tests.support.commands import eventually
from tests.support.manifests import resource

FIRST = int(os.environ.get("GANGLINE_TEST_FIRST_CASE", "0"))
CASES = 400

pytestmark = pytest.mark.slow


def build(cluster, cases):
    def settle(resident):
        manifest, fate = resident
        cluster.create(manifest)
        if fate == "terminating":
            cluster.delete(manifest, grace=3600)
        elif fate:
            cluster.patch(manifest, {"status": fate}, "/status")

    overhead = {"podFixed": {"cpu": "750m", "memory": "1Gi"}}
    cluster.create(
        resource("node.k8s.io/v1", "RuntimeClass", "heavy", handler="x", overhead=overhead)
    )
    cluster.each(lambda case: cluster.create(*case.nodes, *case.volumes), cases)
    cluster.each(settle, [resident for case in cases for resident in case.residents])
    eventually(
        lambda: all(
            c["status"]["phase"] == "Bound" for c in cluster.list("persistentvolumeclaims").values()
        )
    )


def verdicts(cluster, probes):
    """Each probe's PodScheduled condition."""

    def all_judged():
        pods = cluster.list("pods")
        found = [scheduled(pods[probe["metadata"]["name"]]) for probe in probes]
        return all(found) and found

    cluster.each(lambda probe: cluster.call("POST", cluster.path(probe), probe), probes)
    found = eventually(all_judged, seconds=120, pause=1)
    cluster.each(cluster.delete, probes)
    return found


def test_gangline_and_kube_scheduler_agree_on_what_fits(cluster, serve, kube_scheduler):
    namespaces = [cluster.namespace, f"{cluster.namespace}-other"]
    cluster.add_namespace(namespaces[1], {"team": "other"})
    cases = [Case(number, namespaces) for number in range(FIRST, FIRST + CASES)]
    build(cluster, cases)
    kube_scheduler()
    serve()

    disagreements, seen = [], Counter()
    for index in range(NODES):
        theirs = verdicts(cluster, [case.probe(index, "default-scheduler") for case in cases])
        ours = verdicts(cluster, [case.probe(index, "gangline") for case in cases])
        for case, their, our in zip(cases, theirs, ours, strict=True):
            seen.update((kind, their["status"]) for kind in case.kinds if len(case.kinds) == 1)
            if their["status"] != our["status"]:
                disagreements.append((case.name, index, their.get("message"), our.get("message")))

    assert disagreements == []
    assert len(seen) == 2 * 7, seen
    assert min(seen.values()) >= 5, seen
