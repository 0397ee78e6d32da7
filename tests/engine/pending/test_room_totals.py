"""The totals of room for waiting pods, against a count from nothing."""

import random

import pytest

from gangline.engine.changes import Changes
from gangline.engine.cluster.cluster import Cluster
from gangline.engine.pending.room_totals import RoomTotals
from gangline.engine.placement.batch import Footprint
from gangline.model.facts import Pod
from gangline.model.quantity import CPU, GPU
from gangline.model.shape import HostPort, NodeRules, Share
from tests.support.facts import node, shape

SHARES = [Share(milli=300), Share(mib=9000), Share(400, cards=2)]
SHAPES = [shape(1, 1), shape(2), shape(ports=(HostPort(80),)), *(shape(share=s) for s in SHARES)]
NEEDS = [((GPU, 1),), ((GPU, 2), (CPU, 3000)), ((HostPort(80), 1),), *(((s, 1),) for s in SHARES)]
FOOTPRINTS = [
    Footprint(needs, rules, apart)
    for needs in NEEDS
    for rules in (NodeRules(), shape(on={"zone": "x"}).nodes)
    for apart in ((), ("zone",))
]


def random_node(draw, name):
    return node(
        name,
        draw.choice([2, 4]),
        8,
        draw.choice([{}, {"zone": "x"}, {"zone": "y"}]),
        cordoned=draw.random() < 0.1,
        gpu_mib=draw.choice([16000, 40000]),
        shares_gpus=draw.random() < 0.8,
    )


def change(draw, cluster, bookings):
    name, kind = draw.choice("abcdef"), draw.random()
    if kind < 0.15:
        cluster.set_node(random_node(draw, name))
    elif kind < 0.2:
        cluster.remove_node(name)
    elif kind < 0.6 and bookings:
        cluster.release(bookings.pop(draw.randrange(len(bookings))))
    else:
        bookings.append(cluster.book(Pod("p", "ns", "p", draw.choice(SHAPES)), cluster.node(name)))


@pytest.mark.parametrize("most_cells", [8, 2**15])
def test_the_totals_equal_a_recount_and_every_gain_is_told(most_cells, monkeypatch):
    monkeypatch.setattr("gangline.engine.pending.room_totals._MOST_CELLS", most_cells)
    for seed in range(5):
        draw, changes, bookings, before = random.Random(seed), Changes(), [], {}
        cluster = Cluster(changes)
        room, was_read = RoomTotals(cluster), False
        for name in "abcd":
            cluster.set_node(random_node(draw, name))
        for _ in range(60):
            for _ in range(draw.randint(1, 4)):
                change(draw, cluster, bookings)
            cluster.commit()
            _, gained = room.update(changes.in_room())
            changes.clear_committed()
            gainers = {room.footprints[number] for number in gained}
            nodes = cluster.table.nodes
            now = {each: sum(each.slots_on(cluster, n) for n in nodes) for each in before}
            if was_read:  # A gain is a gain on what was last read.
                assert {each for each in now if now[each] > before[each]} <= gainers, seed
            if was_read := draw.random() < 0.5:  # Or some nodes stay stale over the next change.
                assert now == {each: room.totals()[room.number(each)] for each in now}, seed
            if draw.random() < 0.4:
                if (footprint := draw.choice(FOOTPRINTS)) in now:
                    room.unwatch(footprint)
                    del now[footprint]
                else:
                    room.watch(footprint)
                    now[footprint] = room.totals()[room.number(footprint)]
            before = now
