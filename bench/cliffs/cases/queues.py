"""Deep and wide trees of queues."""

from bench.cliffs.objects import GPU, manifest, nodes, pod, time_limit
from bench.cliffs.scene import Question, Scene, at_once, case, each_comes, each_goes


def _queue(name, **spec):
    return manifest("gangline.dev/v1", "Queue", name, spec=spec)


def _in_queue(index):
    return {"gangline.dev/queue": f"q{index}"}


@case(8, "levels")
def queues_deep(n):
    """A chain of queues, with pods at every level."""
    chain = [_queue("q0"), *(_queue(f"q{i}", parent=f"q{i - 1}") for i in range(1, n))]
    pods = [
        pod(f"w-{i}", labels=_in_queue(n - 1 - i % n), annotations=time_limit(3600))
        for i in range(1000)
    ]
    return Scene(
        nodes(50) + chain,
        [at_once("the pods come", pods, bound=400, waiting=600), Question("why a pod waits")],
    )


@case(250, "queues")
def queues_wide(n):
    """A queue for each user, under 20 teams. Each has about two jobs running and three waiting."""
    teams = [_queue(f"t{i}") for i in range(20)]
    users = [
        _queue(f"q{i}", parent=f"t{i % 20}", guarantee={GPU: 1}, cap={GPU: 16}) for i in range(n)
    ]
    pods = [pod(f"w-{i}", labels=_in_queue(i % n), created=i // n) for i in range(5 * n)]
    gpus = 8 * (n // 4)
    waiting = len(pods) - gpus
    return Scene(
        nodes(n // 4) + teams + users,
        [
            at_once("the pods come", pods, bound=gpus, waiting=waiting),
            each_goes("a job ends", pods[:10], bound=10, waiting=waiting - 10),
            each_comes("a queue is added", [_queue("new")], waiting=waiting - 10),
        ],
    )
