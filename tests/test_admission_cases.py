"""Templates are judged as admission will leave them, where no API server can be asked."""

from copy import deepcopy
from pathlib import Path

import msgspec
import pytest
import yaml

from gangline.dialects.core.amendments import Amendment, Amendments, SavedAmendments
from gangline.dialects.webhook.mutation import mutated
from gangline.errors import InputError
from gangline.inputs.cluster import cluster_nodes
from gangline.model.blockers import AwaitingDryRun, NeverInResourceQuota
from gangline.sim.check import check
from tests.support.jobs import KUEUE, kueue_job
from tests.support.manifests import GPU, container, job, node, pod, resource, resource_quota
from tests.support.simulating import Files, simulate
from tests.support.world import World

CASES = Path(__file__).parent / "cases" / "admission"
GKE = CASES.parent / "cloud-gpus" / "gke-cluster.yaml"
SIDECAR = container("proxy", {"cpu": "250m", "memory": "256Mi", "ephemeral-storage": "5Gi"})


def case(name):
    return list(yaml.safe_load_all((CASES / f"{name}.yaml").read_text()))


def starts(cluster, *names):
    report = simulate(cluster_nodes(None, cluster), [CASES / f"{n}.yaml" for n in names])
    return {each.name: each.started for each in report.jobs}


def limit_range(**fields):
    return resource("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", **fields}]})


def suspended(manifest):
    return manifest | {"spec": manifest["spec"] | {"suspend": True}}


def test_a_gpu_job_gets_past_the_taint_for_gpus():
    assert starts(GKE, "kueue-queues", "added-toleration") == {"plain": 0, "queued": 0}
    assert starts(CASES / "tainted-pool.yaml", "queued-gpu-job") == {"queued": 0}


def test_no_other_taint_is_assumed_away(tmp_path):
    nodes = [
        node("for-gpus", taints=[{"key": GPU, "effect": "NoSchedule"}]),
        node("strict", taints=[{"key": GPU, "effect": "NoExecute"}]),
    ]
    jobs = job("cpu", 1), job("one", 1, 8), job("two", 2, 8)
    assert Files(tmp_path).starts(nodes, *jobs) == {"cpu": None, "one": 0, "two": None}


def test_a_limit_ranges_defaults_count_against_the_queue():
    assert starts(GKE, "kueue-queues", "limit-range") == {"first": 0, "second": 600}


@pytest.mark.parametrize(
    ("fields", "own", "at_once"),
    [
        ({"defaultRequest": {"cpu": 2}, "default": {"cpu": 4}}, {}, 4),
        ({"default": {"cpu": 4}, "max": {"cpu": 8}}, {}, 2),
        ({"max": {"cpu": 8}, "min": {"cpu": 1}}, {}, 1),
        ({"min": {"cpu": 2}}, {}, 4),
        ({"defaultRequest": {"cpu": 2}}, {"limits": {"cpu": 4}}, 2),
        ({"type": "Pod", "max": {"cpu": 8}}, {}, 5),
    ],
)
def test_defaults_are_filled_in_as_the_api_server_does(tmp_path, fields, own, at_once):
    main = {"name": "main", "image": "i", "resources": own}
    pods = [pod(f"p{n}", containers=[main]) for n in range(5)]
    began = Files(tmp_path).starts([node("n", cpu=8)], limit_range(**fields), *pods)
    assert sum(each == 0 for each in began.values()) == at_once


def test_a_limit_range_keeps_to_its_namespace_and_a_bad_one_is_named(tmp_path):
    elsewhere = limit_range(default={"cpu": 99})
    elsewhere["metadata"]["namespace"] = "other"
    assert Files(tmp_path).starts([node("n")], elsewhere, job("j", 1)) == {"j": 0}
    with pytest.raises(InputError, match=r"LimitRange l.*lots"):
        Files(tmp_path).starts(1, limit_range(default={"cpu": "lots"}))
    with pytest.raises(InputError, match="type is 'container'"):
        Files(tmp_path).starts(1, limit_range(type="container"))


def test_a_template_has_its_runtime_classs_overhead_and_nodes():
    rules = {"overhead": {"podFixed": {"cpu": 5}}, "scheduling": {"nodeSelector": {"vm": "yes"}}}
    world = World(
        node("plain"),
        resource("node.k8s.io/v1", "RuntimeClass", "kata", **rules),
        *case("kueue-queues"),
        *(suspended(kueue_job(n, 1, template={"runtimeClassName": "kata"})) for n in "ab"),
    )
    world.decide()
    assert not world.admitted
    world.apply(node("vm", labels={"vm": "yes"}))
    world.decide()
    assert world.admitted == {"a": 1}


def test_a_resource_quota_counts_the_defaults():
    world = World(node("n"), *case("kueue-queues"), resource_quota({"limits.cpu": "5"}))
    world.apply(limit_range(default={"cpu": 3}), suspended(kueue_job("j", 2)))
    world.decide()
    assert isinstance(world.reason("j"), NeverInResourceQuota)
    world.delete("LimitRange", "l")
    world.decide()
    assert world.admitted == {"j": 2}


def test_a_resource_quota_counts_a_sidecars_limit():
    world = World(node("n"), *case("kueue-queues"), resource_quota({"limits.cpu": "3"}))
    world.apply(suspended(kueue_job("j", 2)))
    amendments = world.reader.store.amendments
    amendments.is_asking = True
    world.decide()
    (digest,) = amendments.unasked
    world.reader.amended(amendments.settle(digest, Amendment({"cpu": 100}, limits={"cpu": 2000})))
    world.decide()
    assert isinstance(world.reason("j"), NeverInResourceQuota)


def resumed_with(*containers, cpu=64):
    """A world in which a job that fills its quota has been admitted, and has made larger pods."""
    (full,) = case("injected-sidecar")
    full["spec"]["template"]["spec"]["schedulerName"] = "gangline"
    disk = {"ephemeral-storage": "100Gi"}
    world = World(node("n", cpu=cpu, resources=disk), *case("kueue-queues"), suspended(full))
    world.decide()
    assert world.admitted.pop("full") == 2
    notes = {"annotations": {"gangline.dev/admitted": "1970-01-01T00:00:00Z"}}
    world.edit("Job", "full", metadata=notes, spec={"suspend": False})
    for name in ("full-0", "full-1"):
        spec = deepcopy(full["spec"]["template"]["spec"])
        spec["containers"] += containers
        world.apply(world.owned("Job", "full", resource("v1", "Pod", name, spec=spec)))
    return world


def test_sidecars_take_room_on_nodes_and_none_in_the_quota():
    world = resumed_with(SIDECAR, cpu=9)
    assert len(world.decide(1)) == 2
    world.apply(pod("other", cpu=1))
    for _ in ("as it is", "after a restart"):
        assert not world.decide(2)
        assert world.used("team")["cpu"] == 8000
        world.restart()


def test_added_gpus_are_charged_all_the_same():
    world = resumed_with(container("more", {GPU: 2}))
    assert len(world.decide(1)) == 2
    assert world.used("team")[GPU] == 6000


def test_pods_that_turn_out_not_to_fit_are_remembered_even_over_a_restart():
    world = resumed_with(SIDECAR, cpu=8)
    assert not world.decide(1) and not world.decide(400)
    assert world.stopped == ["full"]
    world.edit("Job", "full", metadata={"annotations": {}}, spec={"suspend": True})
    for name in ("full-0", "full-1"):
        world.delete("Pod", name)
    world.decide(800)
    saved = msgspec.json.encode(world.reader.store.amendments.saved(10_000))
    world.restart()
    world.reader.store.amendments.recall(msgspec.json.decode(saved, type=SavedAmendments))
    world.decide(1200)
    assert not world.admitted
    world.apply(node("larger", resources={"ephemeral-storage": "100Gi"}))
    world.decide(1201)
    assert world.admitted == {"full": 2}


def test_like_jobs_wait_for_one_dry_run_and_others_for_none():
    world = World(node("n"), *case("kueue-queues"), pod("plain"))
    amendments = world.reader.store.amendments
    amendments.is_asking = True
    world.apply(*(suspended(kueue_job(name, 1, 1)) for name in "ab"))
    assert world.decide() == {"plain": "n"}
    assert world.reason("a") == world.reason("b") == AwaitingDryRun()
    (digest,) = amendments.unasked
    world.reader.amended(amendments.settle(digest, Amendment({"cpu": 40_000})))
    world.reader.amended(amendments.end_round(amendments.begin_round()))
    world.decide()
    assert world.admitted == {"a": 1}


def test_what_is_saved_keeps_to_its_size_and_sizes_go_first():
    amendments, larger = Amendments(), Amendment({"cpu": 1})
    amendments.recall(((Amendment(), tuple(f"{n:016}" for n in range(999))), (larger, ("f" * 16,))))
    saved = amendments.saved(2000)
    assert 1900 < len(msgspec.json.encode(saved)) <= 2000
    assert saved[0] == (larger, ("f" * 16,))


def test_a_train_jobs_resources_are_merged_into_its_runtimes():
    (gang,) = check([CASES / "trainjob-merged-resources.yaml"]).gangs
    assert gang.gpus == 16


def test_kais_jobs_start_from_their_min_replicas_and_others_do_not(tmp_path):
    def minimums(path):
        return {gang.name: gang.minimum for gang in check([path]).gangs}

    assert minimums(CASES / "kai-elastic.yaml") == {"elastic": 2, "ray": 3}
    text = (CASES / "kai-elastic.yaml").read_text().replace("kai-scheduler", "gangline")
    (ours := tmp_path / "ours.yaml").write_text(text.replace("kai.scheduler/queue", "team"))
    assert minimums(ours) == {"elastic": 8, "ray": 9}


def test_what_the_default_local_queue_leaves_alone():
    default, bare, deployment = case("default-local-queue")
    store = World(default).reader.store

    def queue_of(manifest, **meta):
        meta = manifest["metadata"] | {"namespace": "default"} | meta
        made = mutated(manifest | {"metadata": meta}, store, ["gangline"])
        return made["metadata"].get("labels", {}).get(KUEUE + "queue-name")

    assert queue_of(bare) == queue_of(deployment) == "default"
    daemons = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "controller": True}
    assert not queue_of(bare, ownerReferences=[daemons])
    assert not queue_of(bare | {"spec": bare["spec"] | {"nodeName": "n"}})
    deployment["spec"]["template"]["metadata"]["labels"]["gangline.dev/queue"] = "own"
    assert not queue_of(deployment)
