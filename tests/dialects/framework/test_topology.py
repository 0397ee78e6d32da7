import pytest

from tests.support.jobs import KUEUE, job_set, labelled, replicated_job, task, volcano_job
from tests.support.manifests import job, node, resource, volcano_group, volcano_pod
from tests.support.simulating import simulate
from tests.support.world import World

# Packing alone would take a0, and then the next two.
NODES = [node(name, labels={"rack": name[0]}) for name in ("a0", "b0", "b1", "c0", "c1", "c2")]
LEVELS = [{"nodeLabel": "rack", "alias": "near"}, {"nodeLabel": "kubernetes.io/hostname"}]
KAI = resource("kai.scheduler/v1alpha1", "Topology", "net", spec={"levels": LEVELS})


def hyper_node(name, tier, kind, **selector):
    spec = {"tier": tier, "tierName": f"t{tier}", "members": [{"type": kind, "selector": selector}]}
    return resource("topology.volcano.sh/v1alpha1", "HyperNode", name, spec=spec)


NETWORK = [
    hyper_node("s-a", 1, "Node", exactMatch={"name": "a0"}),
    hyper_node("s-b", 1, "Node", regexMatch={"pattern": "^b"}),
    hyper_node("s-c", 1, "Node", labelMatch={"matchLabels": {"rack": "c"}}),
    hyper_node("spine", 2, "HyperNode", regexMatch={"pattern": "s-[bc]"}),
]


def on_pods(manifest, notes):
    manifest["spec"]["template"]["metadata"]["annotations"] |= notes
    return manifest


@pytest.fixture
def racks(files, tmp_path):
    def racks(*manifests):
        simulate(NODES, [files.write(*manifests)], placements=tmp_path / "out.csv")
        rows = (tmp_path / "out.csv").read_text().splitlines()[1:]
        return "".join(sorted(row.split(",")[1][0] for row in rows))

    return racks


@pytest.mark.parametrize(
    "manifests",
    [
        [job("j", 3, 8, annotations={"gangline.dev/required-topology": "rack"})],
        [on_pods(job("j", 3, 8), {"gangline.dev/preferred-topology": "rack, block"})],
        [on_pods(job("j", 3, 8), {KUEUE + "podset-required-topology": "rack"})],
        [on_pods(job("j", 3, 8), {KUEUE + "podset-preferred-topology": "rack"})],
        [KAI, job("j", 3, 8, annotations={"kai.scheduler/topology-required-placement": "near"})],
        [*NETWORK, volcano_job("j", task("w", 3, 8), networkTopology={"highestTierAllowed": 1})],
        [*NETWORK, volcano_job("j", task("w", 3, 8), networkTopology={"mode": "soft"})],
    ],
)
def test_each_spelling_keeps_a_job_in_one_rack(racks, manifests):
    assert racks(*manifests) == "ccc"


@pytest.mark.parametrize(
    ("topology", "expected"), [({"highestTierName": "t2"}, "bbcc"), ({"highestTierAllowed": 1}, "")]
)
def test_a_hard_tier_is_the_widest_that_a_job_may_span(racks, topology, expected):
    assert racks(*NETWORK, volcano_job("j", task("w", 4, 8), networkTopology=topology)) == expected


def test_slices_partitions_and_exclusive_jobs_each_get_a_rack(racks):
    notes = {KUEUE + "podset-slice-required-topology": "rack", KUEUE + "podset-slice-size": "2"}
    parts = {"totalPartitions": 2, "partitionSize": 2, "networkTopology": {}}
    alone = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
    assert racks(on_pods(job("j", 4, 8), notes)) == "bbcc"
    assert racks(*NETWORK, volcano_job("j", task("w", 4, 8, partitionPolicy=parts))) == "bbcc"
    jobs = job_set("j", replicated_job("w", 2, 1, replicas=3))
    assert racks(labelled(jobs, annotations=alone)) == "aabbcc"


def test_a_group_starts_once_its_hyper_nodes_come():
    group = volcano_group("g", minMember=2, networkTopology={})
    world = World(*NODES, group, *(volcano_pod(name, "g", gpus=8) for name in "xy"))
    assert world.decide() == {}
    assert "without the topology label volcano.sh/tier-1" in str(world.reason("g"))
    world.apply(*NETWORK)
    assert sorted(world.decide().values()) == ["b0", "b1"]


def test_a_level_that_is_no_label_is_refused(files):
    manifest = job("j", 2, annotations={"gangline.dev/required-topology": "my rack"})
    assert "'my rack' is no node label" in files.said("refused", manifest)


@pytest.mark.parametrize(
    ("notes", "spec"), [({"gangline.dev/min-pods": "1"}, {}), ({}, {"completions": 6})]
)
def test_an_elastic_job_and_a_sweep_take_a_domain_for_all_their_pods(racks, notes, spec):
    notes |= {"gangline.dev/required-topology": "rack"}
    assert racks(job("j", 3, 8, annotations=notes, **spec)) == "c" * spec.get("completions", 3)
