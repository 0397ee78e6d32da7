"""Volumes that wait for their first consumer, with the real volume controller."""

import pytest

from tests.support.commands import eventually
from tests.support.manifests import claim, gang, label_is, mounts, node, pod, resource, volume

SELECTED = "volume.kubernetes.io/selected-node"
HOST = "kubernetes.io/hostname"

pytestmark = pytest.mark.usefixtures("scheduler")


@pytest.fixture
def scheduler(cluster, serve):
    serve()
    cluster.create(*(node(name, labels={"zone": name}) for name in "abc"))


def storage_class(name, provisioner, **fields):
    fields |= {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return resource("storage.k8s.io/v1", "StorageClass", name, **fields)


def of_class(name, manifest):
    manifest["spec"] |= {"storageClassName": name, "accessModes": ["ReadWriteOnce"]}
    return manifest


def with_own_claims(pods):
    for each in pods:
        each["spec"]["volumes"] = mounts(each["metadata"]["name"])
    return pods


def provide(cluster, name, zone):
    """As a provisioner does."""
    made = of_class("zonal", volume(f"{cluster.namespace}-{name}", [label_is("zone", zone)]))
    meta = cluster.list("persistentvolumeclaims")[name]["metadata"]
    made["spec"]["claimRef"] = {key: meta[key] for key in ("name", "namespace", "uid")}
    cluster.create(made)


def selected(cluster):
    claims = cluster.list("persistentvolumeclaims").items()
    nodes = {name: each["metadata"].get("annotations", {}).get(SELECTED) for name, each in claims}
    return all(nodes.values()) and nodes


def test_a_gang_binds_only_when_all_its_volumes_are_made_where_it_was_placed(cluster):
    zones = [{"matchLabelExpressions": [{"key": "zone", "values": ["b", "c"]}]}]
    pods = with_own_claims(gang("g", 2, 8))
    cluster.create(storage_class("zonal", "none.test", allowedTopologies=zones))
    cluster.create(*(of_class("zonal", claim(f"g-{n}")) for n in range(2)), *pods)
    nodes = eventually(lambda: selected(cluster))
    assert sorted(nodes.values()) == ["b", "c"]
    provide(cluster, "g-0", nodes["g-0"])
    cluster.await_status(claim("g-0"), phase="Bound")
    cluster.create(pod("other", 8))
    cluster.await_bound("other")

    cluster.patch(claim("g-1"), {"metadata": {"annotations": {SELECTED: None}}})  # It failed there.
    provide(cluster, "g-1", eventually(lambda: selected(cluster))["g-1"])
    cluster.await_bound("g-0", "g-1", "other")
    assert cluster.bound() == nodes | {"other": "a"}


def test_local_volumes_draw_pods_to_their_nodes_one_each(cluster):
    cluster.create(storage_class("local", "kubernetes.io/no-provisioner"))
    disks = (volume(f"{cluster.namespace}-{name}", [label_is(HOST, name)]) for name in "bc")
    claims = [of_class("local", claim(name)) for name in ("g-0", "g-1", "third")]
    cluster.create(
        *(of_class("local", disk) for disk in disks), *claims, *with_own_claims(gang("g", 2, 1))
    )
    cluster.await_bound("g-0", "g-1")
    assert sorted(cluster.bound().values()) == ["b", "c"]
    cluster.create(*with_own_claims([pod("third", 1)]))
    cluster.await_message("third", "finds no free volume of the class local")


def test_a_node_takes_no_more_volumes_than_its_driver_can_attach(cluster):
    for name in "abc":
        drivers = [{"name": "none.test", "nodeID": name, "allocatable": {"count": 1}}]
        cluster.create(resource("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers}))
    names = [f"p{number}" for number in range(4)]
    for name in names:
        cluster.create(
            volume(f"{cluster.namespace}-{name}"), claim(name, f"{cluster.namespace}-{name}")
        )
    for name in names:
        cluster.await_status(claim(name), phase="Bound")
    cluster.create(*with_own_claims([pod(name, 1) for name in names]))
    cluster.await_message("p3", "3 nodes short of attachable-volumes-csi-none.test")
    assert sorted(cluster.bound().values()) == ["a", "b", "c"]
