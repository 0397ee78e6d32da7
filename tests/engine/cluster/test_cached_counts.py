"""The counts that nodes and selectors keep, against counts from nothing."""

import random
from collections import Counter

from msgspec.structs import replace

from gangline.dialects.dra.selectors import Selectors
from gangline.engine.cluster import device_usage
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.cluster.node import NodeState
from gangline.engine.cluster.pods_by_node import PodsByNode
from gangline.model.devices import Claim, Claims, Device, Want
from gangline.model.facts import Pod
from tests.support.facts import node, shape

ANY = Selectors(())


def claim(name, devices, shared=""):
    return Claim(name, ((Want("r", ANY, devices),),), shared=shared)


def with_devices(count):
    return replace(node("n"), devices=tuple(Device("d", "n", str(i)) for i in range(count)))


def pods_that_fit(claims, free, allocated):
    """Each shared claim takes its devices once, and each other claim once for every pod."""
    sizes = {each: each.requests[0][0].number for each in claims.wanted}
    once = sum(n for each, n in sizes.items() if each.shared and each.shared not in allocated)
    return max(0, free - once) // sum(n for each, n in sizes.items() if not each.shared)


def test_the_room_for_claims_follows_bookings_and_the_nodes_devices():
    asks = [Claims((claim(name, size),)) for name in "ab" for size in (1, 2)]
    asks += [Claims((claim("a", 1), claim("b", 2, shared))) for shared in ("", "s", "t")]
    for seed in range(5):
        draw, cluster, bookings = random.Random(seed), Cluster(), []
        cluster.set_node(with_devices(devices := 5))
        state = cluster.node("n")
        for _ in range(40):
            if (kind := draw.random()) < 0.1:
                cluster.set_node(with_devices(devices := devices + 1))
            elif kind < 0.45 and bookings:
                cluster.release(bookings.pop(draw.randrange(len(bookings))))
            elif state.free(claims := draw.choice(asks)):
                bookings.append(cluster.book(Pod("p", "ns", "p", shape(claims=claims)), state))
            free = devices - len({grant.device for each in bookings for grant in each.grants})
            allocated = {c.shared for each in bookings for c in each.pod.shape.claims.wanted}
            for claims in asks:
                assert state.free(claims) == pods_that_fit(claims, free, allocated), seed
                assert state.capacity(claims) == pods_that_fit(claims, devices, ()), seed


def test_claims_that_differ_only_in_name_are_matched_once(monkeypatch):
    state, matchings, allocate = NodeState("n"), [], device_usage.allocate
    state.set_node(with_devices(4))
    monkeypatch.setattr(device_usage, "allocate", lambda *a: matchings.append(a) or allocate(*a))
    assert state.free(Claims((claim("first", 2),))) == 2
    assert matchings
    matchings.clear()
    assert (state.free(Claims((claim("second", 2),))), matchings) == (2, [])


def test_pods_by_node_follows_pods_and_nodes_with_and_without_its_array():
    draw, cluster, counts, pods = random.Random(0), Cluster(), PodsByNode(), []
    nodes = [cluster.node(f"n{index:02}") for index in range(60)]
    for each in nodes[:50]:
        cluster.set_node(node(each.name))
    sizes = set()
    for step in range(600):
        if (kind := draw.random()) < 0.03:
            cluster.remove_node(draw.choice(nodes).name)
        elif kind < 0.06:
            cluster.set_node(node(draw.choice(nodes).name))
        elif pods and kind < (0.3 if step < 300 else 0.8):
            counts.remove(pods.pop(draw.randrange(len(pods))))
        else:
            pods.append(draw.choice(nodes))
            counts.add(pods[-1])
        if draw.random() < 0.5:
            table = cluster.table
            rows, numbers = counts.arrays(table)
            found = {table.nodes[row]: number for row, number in zip(rows, numbers, strict=True)}
            assert found == Counter(each for each in pods if each in table.nodes)
            assert counts == Counter(pods)
            sizes.add(len(found))
    assert min(sizes) < 10 and max(sizes) > 40
