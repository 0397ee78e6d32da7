"""Counting how many equal pods fit, against booking them in every way there is."""

import random
from collections import Counter
from functools import cache

from gangline.engine.placement.batch import batches_of
from gangline.engine.placement.counting import is_countable, most_alone
from gangline.model.shape import Spread
from tests.engine import recount
from tests.support.facts import Scene, apart, near, node, selecting, shape

TERMS = [apart("g"), apart("g", "zone"), apart("t"), apart("t", "zone"), near("t", "zone")]
SPREADS = [Spread(selecting("job", job), key) for job in "gt" for key in ("zone", "host")]


def most_by_brute_force(pod, nodes, others):
    @cache
    def most_after(names):
        placed = [*others, *((pod, name, ()) for name in names)]
        free = [name for name in nodes if not recount.violation(pod, name, (), nodes, placed)]
        return max((most_after(tuple(sorted((*names, name)))) for name in free), default=len(names))

    return most_after(())


def test_the_count_is_never_too_low_and_is_exact_for_pods_with_one_rule():
    seen = Counter()
    for seed in range(150):
        draw = random.Random(seed)
        nodes = {
            name: node(name, cpus=draw.randint(1, 3), labels={"zone": draw.choice("xyz")})
            for name in "abcd"
        }
        scene = Scene(*nodes.values())
        for name in draw.choices("abcd", k=draw.randint(0, 4)):
            other = shape(terms=(apart("g"),) if draw.random() < 0.15 else ())
            scene.pod(f"o{len(scene.pods)}", other, node=name, labels={"job": draw.choice("gt")})
        others = [(pod, pod.node, ()) for pod in scene.pods.values()]
        terms, spreads = (draw.sample(each, draw.choice([0, 1, 1, 2])) for each in (TERMS, SPREADS))
        scene.gang("g", [shape(cpus=1, terms=tuple(terms), spreads=tuple(spreads))])
        scene.engine.decide(0, limit=0)
        cluster, pod = scene.engine._state.cluster, scene.pods["g-0"]
        (batch,) = batches_of(cluster, [pod])
        counted, most = most_alone(cluster, batch), most_by_brute_force(pod, nodes, others)
        assert counted == most if is_countable(batch) else counted >= most, seed
        seen[is_countable(batch), bool(spreads)] += most > 0
    assert len(+seen) == 4
