"""Resource claims on the real API server, and beside the real kube-scheduler."""

import random
from collections import Counter

import pytest
import yaml

from gangline.errors import GanglineError
from gangline.inputs.cluster import pool_nodes
from gangline.inputs.pools import Pool
from gangline.live.bind.resource_claims import _whole
from tests.support.claims import (
    DRIVER,
    OF,
    allocated,
    asks,
    claim_template,
    claimant,
    claiming,
    device,
    device_class,
    device_slice,
    resource_claim,
)
from tests.support.cluster import kubeconfig_as, scheduled
from tests.support.commands import eventually
from tests.support.manifests import gang, node

pytestmark = pytest.mark.usefixtures("dra")

SCHEDULERS = ("default-scheduler", "gangline")
SELECTORS = (
    f"{OF}.type == 'gpu'",
    f"{OF}.productName.lowerAscii().matches('^.*a100.*$')",
    f"{OF}.numa == 1 || {OF}.parentUUID in ['p0']",
    f"device.capacity['{DRIVER}'].memory.isGreaterThan(quantity('20Gi'))",
    f"device.capacity['{DRIVER}'].memory.compareTo(quantity('40960Mi')) >= 0",
    f"{OF}.cudaComputeCapability.isLessThan(semver('8.10.0'))",
    f"cel.bind(gpu, {OF}, has(gpu.spare) && gpu.spare == 'yes')",
    "device.attributes['other.example.com'].?model.orValue('none') == 'none'",
)


def claims(cluster):
    return cluster.list("resourceclaims", "apis/resource.k8s.io/v1")


def judged(cluster, count):
    """Whether each pod was bound, once all have been or have a reason that is not a passing one."""

    def verdicts():
        found = {name: scheduled(pod) for name, pod in cluster.list("pods").items()}
        is_final = all(
            each and "ResourceClaim" not in each.get("message", "") for each in found.values()
        )
        return len(found) == count and is_final and found

    return {name: each["status"] == "True" for name, each in eventually(verdicts, 120, 0.5).items()}


@pytest.mark.usefixtures("charts_rights")
def test_claims_are_allocated_shared_kept_over_a_restart_and_given_back(
    cluster, serve, token, tmp_path
):
    config = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    first = serve(kubeconfig=config)
    opaque = {"driver": DRIVER, "parameters": {"a": 1}}
    cluster.create(device_class("gpus", config=[{"opaque": opaque}]), node("n", gpus=0))
    cluster.create(device_slice("n", *map(device, "abc")), claim_template("one", asks()))
    cluster.create(resource_claim("ours"), *gang("s", 2, **claiming(claim="ours")))
    cluster.create(*(pair := gang("g", 2, **claiming("one"))))
    cluster.await_bound("s-0", "s-1", "g-0", "g-1")
    statuses = [each["status"] for each in claims(cluster).values()]
    devices = [status["allocation"]["devices"] for status in statuses]
    assert sorted(each["results"][0]["device"] for each in devices) == [*"abc"]
    assert sorted(len(status["reservedFor"]) for status in statuses) == [1, 1, 2]
    assert devices[0]["config"] == [{"source": "FromClass", "requests": ["r0"], "opaque": opaque}]

    first.kill()
    serve(kubeconfig=config)
    cluster.create(*gang("late", 2, **claiming("one")))
    cluster.await_message("late-0", "short of devices")
    cluster.each(cluster.delete, pair)
    cluster.await_bound("s-0", "s-1", "late-0", "late-1")


def test_an_allocation_that_a_crash_left_on_a_closed_node_is_given_up(cluster, serve):
    cluster.create(device_class("gpus"), node("a", unschedulable=True), node("b"))
    cluster.create(*(device_slice(name, device("g0")) for name in "ab"))
    cluster.create(claim := resource_claim("left"), waiting := claimant("p", claim="left"))
    user = {"resource": "pods", "name": "p", "uid": cluster.get(waiting)["metadata"]["uid"]}
    cluster.patch(claim, {"status": allocated("a", "g0") | {"reservedFor": [user]}}, "/status")
    serve()
    assert eventually(cluster.bound) == {"p": "b"}


def test_a_claim_that_was_replaced_by_a_very_deep_one_is_refused_with_a_reason():
    body = b'{"spec": {"a": %b%b}}' % (b"[" * 2000, b"]" * 2000)
    with pytest.raises(GanglineError, match="the ResourceClaim deep is nested too deeply"):
        _whole(("default", "deep"), body)


def generated(number, side):
    draw, name = random.Random(number), f"c{number}-{side}"
    devices = [
        device(
            f"d{index}",
            draw.choice(["10Gi", "40Gi", "80G"]),
            draw.choice(["7.5.0", "8.9.0", "10.0.0"]),
            type=draw.choice(["gpu", "gpu", "mig"]),
            productName=draw.choice(["NVIDIA A100", "NVIDIA H100"]),
            parentUUID=f"p{draw.randrange(2)}",
            numa=draw.randrange(2),
            **draw.choice([{}, {"spare": "yes"}]),
        )
        for index in range(draw.randint(3, 6))
    ]

    def one(*more):
        amount = draw.choice([{}, {}, {"count": 2}, {"count": 3}, *more])
        return asks(*draw.sample(SELECTORS, draw.randint(0, 1)), **amount)

    # With All among the alternatives, kube-scheduler 1.34 refuses some claims that can be met.
    requests = [
        [one(), one()] if draw.random() < 0.25 else one({"allocationMode": "All"})
        for _ in range(draw.randint(1, 2))
    ]
    alike = draw.choice([{}, {"parentUUID": []}, {"numa": ["r0"]}, {"spare": []}])
    host = node(name, gpus=0)
    objects = [host, device_slice(name, *devices), claim_template(name, *requests, alike=alike)]
    taken = resource_claim(f"taken-{name}") if draw.random() < 0.3 else None
    here = {"kubernetes.io/hostname": name}
    return objects, taken, claimant(name, name, nodeSelector=here, schedulerName=SCHEDULERS[side])


@pytest.mark.slow
def test_gangline_and_kube_scheduler_agree_on_generated_claims(cluster, serve, kube_scheduler):
    def build(case):
        objects, taken, probe = case
        cluster.create(*objects)
        if taken:
            cluster.create(taken)
            status = allocated(probe["metadata"]["name"], "d0")
            cluster.patch(taken, {"status": status}, "/status")
        cluster.create(probe)

    numbers = range(200)
    cluster.create(device_class("gpus", f"device.driver == '{DRIVER}'"))
    cluster.each(build, [generated(number, side) for number in numbers for side in (0, 1)])
    eventually(
        lambda: all("resourceClaimStatuses" in p["status"] for p in cluster.list("pods").values())
    )
    kube_scheduler()
    serve()
    fits = judged(cluster, 2 * len(numbers))
    assert [n for n in numbers if fits[f"c{n}-0"] != fits[f"c{n}-1"]] == []
    assert min(Counter(fits.values()).values()) > len(numbers) / 2


def test_they_agree_on_nvidias_examples(cluster, serve, kube_scheduler, shared):
    """Each example has a node of whole GPUs, and then one of MIG instances, to itself."""
    folder = shared / "corpus" / "manifests" / "nvidia-dra"
    pools = {"gpu": {}, "mig": {"mig": {"1g.5gb": 2, "2g.10gb": 1, "3g.20gb": 1}}}
    paths = [*folder.glob("v1-gpu-test*.yaml"), *folder.glob("specs-gpu-*mig.yaml")]
    cases = [(path, sort) for path in sorted(paths) for sort in pools]
    probes = []
    for number, (path, sort) in enumerate(cases):
        documents = list(filter(None, yaml.safe_load_all(path.read_text())))
        for side, scheduler in enumerate(SCHEDULERS):
            name = f"x{number}-{side}"
            (host,) = pool_nodes(Pool(1, name, 3, "NVIDIA-A100-SXM4-40GB", dra=True, **pools[sort]))
            cluster.create(host)
            here = {"kubernetes.io/hostname": f"{name}-0"}
            probes += copied(cluster, documents, name, nodeSelector=here, schedulerName=scheduler)
    slices = "/apis/resource.k8s.io/v1/resourceslices"
    eventually(lambda: len(cluster.call("GET", slices)["items"]) >= 2 * len(cases))
    cluster.create(*probes)
    eventually(
        lambda: all("resourceClaimStatuses" in p["status"] for p in cluster.list("pods").values())
    )
    kube_scheduler()
    serve()
    bound = Counter(
        name.rpartition("-")[0] for name, fits in judged(cluster, len(probes)).items() if fits
    )
    theirs, ours = ([bound[f"x{n}-{side}"] for n in range(len(cases))] for side in (0, 1))
    assert theirs == ours and set(ours) >= {0, 1, 3}


def copied(cluster, documents, prefix, **fields):
    """Creates an example's templates under new names, and returns its pods."""
    specs = []
    for each in documents:
        if each["kind"] == "ResourceClaimTemplate":
            cluster.create(each | {"metadata": {"name": f"{prefix}-{each['metadata']['name']}"}})
        elif each["kind"] == "Deployment":
            specs += [each["spec"]["template"]["spec"]] * each["spec"]["replicas"]
        elif each["kind"] == "Pod":
            specs.append(each["spec"])
    for index, spec in enumerate(specs):
        own = [
            each | {"resourceClaimTemplateName": f"{prefix}-{each['resourceClaimTemplateName']}"}
            for each in spec["resourceClaims"]
        ]
        meta = {"name": f"{prefix}-{index}", "annotations": {"gangline.dev/fake-duration": "1h"}}
        spec = spec | fields | {"resourceClaims": own}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def test_a_claim_that_asks_for_nothing_is_allocated(cluster, serve):
    empty = resource_claim("empty") | {"spec": {"devices": {}}}
    cluster.create(node("n"), device_slice("n", device("g")), empty, claimant("p", claim="empty"))
    serve()
    cluster.await_bound("p")
