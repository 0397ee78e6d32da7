"""The heap of positions, against a plain search for the first by the rule of fair share."""

import random

import pytest

from gangline.engine.clock import Clock
from gangline.engine.quota.account import Account, Scale
from gangline.engine.quota.fair_heap import FairHeap
from gangline.engine.quota.fair_share import QueuePosition, Step, first_among, within_tie
from gangline.model.policy import Queue
from gangline.model.quantity import GPU
from tests.support.facts import key


def first_of(positions, depth=2):
    """Of the tied siblings that have any position, the one whose own first position is first."""
    below = {}
    for position in positions:
        below.setdefault(position.user_account.path[-depth], []).append(position)
    firsts = [
        min(below[account]) if account.user else first_of(below[account], depth + 1)
        for account in first_among(list(below))
    ]
    return min(firsts, key=within_tie, default=None)


def user_accounts(draw, scale, has_inner_users):
    queues = [Account(Queue(""), None, scale, {})]
    for index in range(draw.randint(2, 9)):
        rules = Queue(f"q{index}", weight=draw.choice([1, 1, 2]), priority=draw.random() < 0.1)
        guarantee = {GPU: 2000} if draw.random() < 0.15 else {}
        queues.append(Account(rules, draw.choice(queues[-3:]), scale, guarantee))
    parents = {each.parent for each in queues}
    return [
        Account(Queue(each.name), each, scale, {}, user)
        for each in queues[1:]
        if has_inner_users or each not in parents
        for user in ["ann", "bo", "cy"][: draw.randint(1, 3)]
    ]


@pytest.mark.parametrize("has_inner_users", [False, True])
def test_the_first_position_is_the_first_by_the_rule(has_inner_users):
    for seed in range(40):
        draw, clock = random.Random(seed), Clock()
        clock.advance(0)
        users = user_accounts(draw, Scale(clock, 100, wholes=(64000, 1, 1)), has_inner_users)
        heap, counting = FairHeap(), []
        for step in range(120):
            user, kind = draw.choice(users), draw.random()
            if kind < 0.45:
                order = -(draw.random() < 0.2), draw.random() < 0.1, draw.randrange(5)
                counting.append(
                    QueuePosition(Step.START, *order[:2], 0, *order[2:], 0, key(f"g{step}"), user)
                )
                heap.push(counting[-1])
            elif kind < 0.6:
                user.add({GPU: 1000}, -1 if user.used[GPU] and draw.random() < 0.6 else 1)
            elif kind < 0.7 and counting:
                counting.remove(draw.choice(counting))
            elif kind < 0.72:
                clock.advance(clock.now + 50)
            else:
                first = heap.first(counting.__contains__)
                assert first == first_of(counting), (seed, step)
                if first and draw.random() < 0.7:
                    counting.remove(first)
        assert heap.first(lambda _: False) is None and not heap


def test_a_turn_looks_at_few_positions_however_many_queues_are_tied():
    def looks(queues):
        scale, heap, gone, looked = Scale(Clock(), 100), FairHeap(), set(), []
        root = Account(Queue(""), None, scale, {})
        for name in map(str, range(queues)):
            user = Account(Queue(name), Account(Queue(name), root, scale, {}), scale, {}, "ann")
            heap.push(QueuePosition(Step.START, 0, False, 0, 0, 0, key(name), user))

        def counts(position):
            looked.append(position)
            return position not in gone

        while first := heap.first(counts):
            gone.add(first)
        assert len(gone) == queues
        return len(looked)

    assert looks(80) <= 5 * looks(20)


def test_a_queue_wins_a_tie_once_its_losing_position_stops_counting():
    scale, heap = Scale(Clock(), 100, wholes=(8000, 1, 1)), FairHeap()
    root = Account(Queue(""), None, scale, {})
    org, positions = Account(Queue("org"), root, scale, {}), []
    for name, parent, gpus, priority in [("a", org, 0, 0), ("b", org, 1, 2), ("c", root, 1, 1)]:
        user = Account(Queue(name), Account(Queue(name), parent, scale, {}), scale, {}, "ann")
        user.add({GPU: 1000 * gpus})
        positions.append(QueuePosition(Step.START, -priority, False, 0, 0, 0, key(name), user))
        heap.push(positions[-1])
    assert heap.first(positions.__contains__).gang == key("c")
    assert heap.first(positions[1:].__contains__).gang == key("b")
