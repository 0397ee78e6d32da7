"""Physical cards and their states, in every form that a node offers them."""

from collections import Counter

import msgspec
import pytest

from gangline.cli import free_table, node_table, queue_table, reading
from gangline.dialects.core.objects import timestamp
from gangline.live.process.metrics import measure
from gangline.live.watch.snapshot import surveyed
from gangline.model.facts import GpusIdle, Terms
from gangline.model.selectors import Toleration
from gangline.views.free import free
from tests.support import claims
from tests.support.manifests import GPU, container, gang, node, pod, queue
from tests.support.world import World, _kind
from tests.test_admission_cases import case

A100 = "NVIDIA-A100-SXM4-80GB"
PRODUCT, COUNT, REPLICAS = (f"{GPU}.{name}" for name in ("product", "count", "replicas"))
SMALL, LARGE, FULL = (f"nvidia.com/mig-{size}" for size in ("1g.10gb", "3g.40gb", "7g.80gb"))
TIME_SLICED = {PRODUCT: f"{A100}-SHARED", REPLICAS: "4"}


def machine(offered, labels=(), healthy=(), **spec):
    made = node("n", gpus=0, labels={PRODUCT: A100, **dict(labels)}, resources=offered, **spec)
    made["status"]["allocatable"] = made["status"]["allocatable"] | dict(healthy)
    return made


def asking(name, resource, amount):
    notes = {"gangline.dev/gpu-slices": "true"}
    return pod(name, annotations=notes, containers=[container(requests={resource: amount})])


def status(*manifests):
    world = World(*manifests)
    world.decide()
    world.decide()
    return world.engine.nodes()[0]


def view_of(*manifests):
    world, listing = World(*manifests), {}
    world.decide()
    for each in world.objects.values():
        listing.setdefault(_kind(each), []).append(msgspec.convert(each, _kind(each).fields))
    return surveyed(listing, None).view()


@pytest.mark.parametrize(
    ("offered", "labels", "healthy", "failed"),
    [
        ({GPU: 8}, {}, {GPU: 7}, 1),
        ({GPU: 6}, {COUNT: "8"}, {}, 2),
        ({GPU: 8}, {}, {GPU: 0}, 8),
        ({GPU: 32}, TIME_SLICED, {GPU: 28}, 1),
        ({GPU: 512}, TIME_SLICED | {REPLICAS: "64"}, {}, 0),
        ({f"{GPU}.shared": 24}, {REPLICAS: "3", COUNT: "8"}, {}, 0),
        ({SMALL: 32, LARGE: 8}, {}, {SMALL: 28, LARGE: 7}, 1),
        ({SMALL: 16}, {COUNT: "8"}, {}, 0),
        ({GPU: 6, SMALL: 14}, {COUNT: "8"}, {GPU: 5}, 1),
        ({SMALL: 49, FULL: 1}, {COUNT: "8"}, {FULL: 0}, 1),
        ({GPU: 56}, {PRODUCT: f"{A100}-MIG-1g.10gb", COUNT: "56"}, {GPU: 49}, 1),
        ({GPU: 32}, {PRODUCT: f"{A100}-MIG-1g.20gb", COUNT: "32"}, {}, 0),
        ({GPU: 16}, {PRODUCT: f"{A100}-MIG-3g.40gb", COUNT: "16"}, {}, 0),
        ({"amd.com/gpu": 8}, {"karpenter.k8s.aws/instance-gpu-count": "8"}, {"amd.com/gpu": 5}, 3),
    ],
)
def test_eight_cards_are_eight_however_they_are_offered(offered, labels, healthy, failed):
    cards = status(machine(offered, labels, healthy)).cards
    assert cards == ["free"] * (8 - failed) + ["failed"] * failed


@pytest.mark.parametrize(
    ("offered", "labels", "asked", "used", "left"),
    [
        ({GPU: 32}, TIME_SLICED, (GPU, 1), 1, {"1/4": 31}),
        ({GPU: 32}, TIME_SLICED, (GPU, 5), 2, {"1/4": 27}),
        ({SMALL: 32, LARGE: 8}, {}, (LARGE, 3), 3, {"1g.10gb": 32, "3g.40gb": 5}),
        ({SMALL: 49, FULL: 1}, {}, (FULL, 1), 1, {"1g.10gb": 49, "7g.80gb": 0}),
        ({GPU: 56}, {PRODUCT: f"{A100}-MIG-1g.10gb"}, (GPU, 7), 1, {"1g.10gb": 49}),
    ],
)
def test_a_card_is_used_once_any_slice_of_it_is(offered, labels, asked, used, left):
    found = status(machine(offered, labels), asking("p", *asked))
    assert Counter(found.cards) == {"used": used, "free": 8 - used}
    assert {each.profile: each.free for each in found.slices} == left


def test_mig_instances_that_claims_name_are_parts_of_their_parents():
    devices = [claims.device(f"d{n}", profile="1g.10gb", parentUUID=f"c{n % 2}") for n in range(6)]
    found = status(machine({}, {COUNT: "3"}), claims.device_slice("n", *devices))
    assert found.cards == ["free", "free", "failed"]
    assert [(s.profile, s.resource, s.free) for s in found.slices] == [("1g.10gb", "", 6)]


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({"spec": {"unschedulable": True}}, "cordoned"),
        ({"metadata": {"annotations": {"gangline.dev/drain-by": timestamp(9e8)}}}, "draining"),
        (
            {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}},
            "draining",
        ),
    ],
)
def test_a_node_that_is_closed_has_nothing_free_and_its_pods_run_on(change, state):
    world = World(machine({GPU: 32}, TIME_SLICED), asking("p", GPU, 4))
    world.decide()
    world.edit("Node", "n", **change)
    world.decide()
    (found,) = world.engine.nodes()
    assert (found.state, Counter(found.cards)) == (state, {"used": 1, state: 7})
    assert [each.free for each in found.slices] == [0]


def test_not_ready_outweighs_a_cordon_and_an_administrators_taint_is_no_outage():
    def tainted(key, **spec):
        return status(node("n", taints=[{"key": key, "effect": "NoSchedule"}], **spec)).cards

    assert tainted("node.kubernetes.io/unreachable", unschedulable=True) == ["not-ready"] * 8
    assert tainted("sku") == ["free"] * 8


def test_cards_on_a_node_with_no_room_for_a_pod_are_stranded():
    found = status(machine({GPU: 32, "pods": 1}, TIME_SLICED), pod("p"))
    assert (found.cards, found.slices[0].free) == (["stranded"] * 8, 0)


def test_only_the_cards_of_an_idle_job_are_idle():
    world = World(node("n"), pod("lazy", 2), pod("busy", 3))
    world.decide()
    world.decide()
    (key,) = (e.gang.key for e in world.engine.standings() if e.gang.key.name == "lazy")
    world.engine.learn(GpusIdle(key, 1))
    world.decide(10)
    assert Counter(world.engine.nodes()[0].cards) == {"used": 3, "idle": 2, "free": 3}


def test_reserved_cards_are_not_free_and_a_short_job_may_have_them(capsys):
    running = pod("p", 4, annotations={"gangline.dev/time-limit": "100000h"})
    view = view_of(node("n"), running, *gang("big", 2, 4))
    (model,) = (found := free(view, "default", Terms())).models
    assert (model.free, model.cards["reserved"], model.sizes) == (0, 4, [])
    assert free(view, "default", Terms(preemptible=True)).models[0].sizes[0].gpus == 4
    free_table.print_free(found)
    node_table.print_nodes(view.engine.nodes())
    said = capsys.readouterr().out
    assert "see --time and --preemptible" in said
    assert "8 GPUs: 4 used (#), 0 held (h), 4 reserved (r), 0 free (.)" in said


@pytest.mark.parametrize("cap", [0, 2])
def test_free_names_the_cap_that_is_in_the_way(cap, capsys):
    view = view_of(node("n"), queue("team", cap={GPU: cap}))
    free_table.print_free(free(view, "default", Terms("team")))
    said = capsys.readouterr().out
    assert f"A job of {cap + 1} GPU" in said and "queue team" in said
    assert "--preemptible" not in said


@pytest.mark.parametrize("limit", ["1-12:00:00", "36h", "129600"])
def test_free_takes_a_time_limit_as_run_does(limit, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    view = view_of(node("n"), queue("team", maxTimeLimit="1d"))
    monkeypatch.setattr(reading, "_recorded", lambda recording: view)
    reading.free("team", limit)
    assert "1d12h" in capsys.readouterr().out


def test_free_names_the_taint_that_is_in_the_way():
    view = view_of(node("n", taints=[{"key": "sku", "value": "gpu", "effect": "NoSchedule"}]))
    assert "sku=gpu:NoSchedule" in free(view, "default", Terms()).models[0].limit
    assert not free(view, "default", Terms(), (Toleration("sku"),)).models[0].limit


def test_a_guarantee_by_flavor_or_by_model_is_measured():
    by_model = queue("serving", gpuModels={A100: {"guarantee": 3}})
    objects = case("../daily-use/kueue")
    samples = measure(view_of(machine({GPU: 16}), by_model, *objects))["queues"]
    assert (samples["team-k", "guarantee"], samples["serving", "guarantee"]) == (8, 3)
    assert samples["cohort/all", "cap"] == 8 and ("serving", "cap") not in samples


def test_a_local_queues_name_leads_to_its_cluster_queue_unless_a_queue_has_that_name():
    objects = [machine({GPU: 16}), *case("../daily-use/kueue")]
    assert free(view_of(*objects), "team-k", Terms("main")).models[0].sizes[0].gpus == 8
    assert "does not exist" in free(view_of(*objects), "default", Terms("main")).refusal

    pods = [pod(name, 8, labels={"gangline.dev/queue": "main"}) for name in "ab"]
    for each in pods:
        each["metadata"]["namespace"] = "team-k"
    world = World(*objects, *pods, charges=True)
    assert [*world.decide()] == ["a"]
    world.apply(queue("main"))
    assert [*world.decide()] == ["b"]
    assert world.used("team-k")[GPU] == world.used("main")[GPU] == 8000


def test_queues_are_listed_by_name_under_their_parents_with_their_priority(capsys):
    children = (queue(name, parent="research") for name in ("vision", "llm"))
    queues = queue("serving", priority=70), queue("research"), *children, queue("batch")
    queue_table.print_tree(view_of(node("n"), *queues).engine.queues())
    header, *rows = (line.split() for line in capsys.readouterr().out.splitlines()[2:9])
    assert [row[0] for row in rows] == ["batch", "default", "research", "llm", "vision", "serving"]
    assert rows[-1][header.index("PRIORITY")] == "70"
