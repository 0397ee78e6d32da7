"""Clusters for the dashboard to show: an awkward one, and a large one."""

import time

from gangline.model.predictions import EndedRun, Lookalikes
from tests.support.manifests import GPU, queue
from tests.support.prepared import A100, H100, lone_job, machine, view_of

HOUR = 3600
MARKUP = "<img src=x onerror=alert(1)>"
LONG_NAMESPACE = "foundation-models-europe-dev"
LONG_NAME = "pretrain-mixture-of-experts-with-long-context-ablation7"
LONG_QUEUE = "multimodal-foundation-models-research-team"
LONG_NODE = "gke-research-cluster-a3-highgpu-8g-pool-1f2e3d4c-x7k2"
TEAMS = ("audio", "bio", "code", "language", "maths", "robotics", "search", "speech", "vision")


def past_runs():
    """Runs of one to six hours, so that estimates have ranges."""
    now = time.time()
    return [EndedRun(now - n, Lookalikes("ann", 4), HOUR * (1 + n % 6)) for n in range(60)]


def awkward():
    """Ten busy queues, long names, nodes out of service, and more ended jobs than fit a page."""
    nodes = [f"h100-{n}" for n in range(10)]
    failing = machine("h100-failing", "rack-2")
    failing["status"]["allocatable"] = failing["status"]["capacity"] | {GPU: "6"}
    draining = machine("h100-draining", "rack-2")
    draining["metadata"]["annotations"] = {"gangline.dev/drain-by": "2026-01-01T00:00:00Z"}
    unreachable = {"key": "node.kubernetes.io/unreachable", "effect": "NoSchedule"}
    manifests = [
        *(machine(name, f"rack-{n // 5}") for n, name in enumerate(nodes[:9])),
        machine(LONG_NODE, "rack-1"),
        machine("h100-dead", "rack-2", taints=[unreachable]),
        machine("a100-cordoned", "rack-2", A100, unschedulable=True),
        machine("a100-0", "rack-2", A100),
        failing,
        draining,
        *(queue(name, guarantee={GPU: 4}) for name in TEAMS),
        queue(LONG_QUEUE, cap={GPU: 8}, maxPriority=100),
        queue("serving", gpuModels={H100: {"guarantee": 8, "cap": 16}}),
        queue("unused"),
        *(
            lone_job(f"{name}/train", name, on=nodes[n], ago=600 * (n + 1), user="ann")
            for n, name in enumerate(TEAMS)
        ),
        lone_job(f"{LONG_NAMESPACE}/{LONG_NAME}", LONG_QUEUE, on=LONG_NODE, limit="9h"),
        lone_job(f"{LONG_NAMESPACE}/{LONG_NAME[:-1]}8", LONG_QUEUE, ago=900, limit="4h"),
        lone_job("audio/notebook", "audio", 8, on="a100-0", ago=3 * HOUR, user=MARKUP),
        *(lone_job(f"bio/fold-{n}", "bio", ago=300 - n, limit="2h", user="bo") for n in range(3)),
        lone_job("maths/huge", "maths", 64, ago=2000),
        lone_job("lab/crash", "bio", on="h100-0", ago=23 * HOUR, ran=60, exit_code=7),
        *(
            lone_job(f"lab/tune-{n}", TEAMS[n % 4], on="h100-0", ago=(44 - n) * 1800, ran=2 * HOUR)
            for n in range(40)
        ),
    ]
    return view_of(*manifests, idle=["notebook"], past=past_runs())


def large():
    """500 full nodes, and 61 jobs that wait in queues of which one is at its cap."""
    return view_of(
        *(machine(f"h100-{n}", f"rack-{n // 16}") for n in range(500)),
        queue("capped", cap={GPU: 8}),
        *map(queue, TEAMS),
        lone_job("lab/run-0", "capped", on="h100-0", limit="9h"),
        *(
            lone_job(f"lab/run-{n}", TEAMS[n // 56], on=f"h100-{n}", limit=f"{2 + n % 5}h")
            for n in range(1, 500)
        ),
        lone_job("lab/first", "capped", ago=900, limit="1h"),
        *(lone_job(f"lab/next-{n}", TEAMS[n % 9], ago=60 - n, limit="1h") for n in range(60)),
    )
