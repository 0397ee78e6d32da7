"""A move, with the real Job and Deployment controllers and only the documented rights."""

from tests.live.jobs.test_eviction import FAKE, leaving, start  # noqa: F401
from tests.support.commands import eventually
from tests.support.manifests import job, node, pod, pod_spec, resource

MOVABLE = {"gangline.dev/movable": "true"}


def test_moved_jobs_keep_their_new_places_over_a_crash(cluster, start):  # noqa: F811
    scheduler = start()
    # A pod with a finalizer stays until the test lets it go, so the crash comes in mid-move.
    held = {"labels": {"app": "web"}, "annotations": MOVABLE, "finalizers": ["example.com/hold"]}
    spec = {"selector": {"matchLabels": {"app": "web"}}}
    web = spec | {"template": {"metadata": held, "spec": pod_spec(2)}}
    train = job("train", 1, 2, annotations=MOVABLE)
    cluster.create(
        node("from", labels=FAKE), train, resource("apps/v1", "Deployment", "web", spec=web)
    )
    old = eventually(lambda: len(bound := cluster.bound()) == 2 and bound)
    (old_web,) = (name for name in old if name.startswith("web"))
    cluster.create(node("to", gpus=4, labels=FAKE), pod("big", 8))
    eventually(lambda: old_web in leaving(cluster))
    told = eventually(lambda: dict(cluster.events("Job", "train")).get("Moved"))
    assert f"moves to make room for {cluster.namespace}/big" in told

    scheduler.kill()
    cluster.create(pod("sneak", 2))
    start()
    cluster.await_message("sneak", "room for 0")
    cluster.patch(resource("v1", "Pod", old_web), {"metadata": {"finalizers": None}})

    new = eventually(lambda: len(b := cluster.bound()) == 3 and old.keys().isdisjoint(b) and b)
    places = {name.partition("-")[0]: host for name, host in new.items()}
    assert places == {"big": "from", "train": "to", "web": "to"}
    assert "failed" not in cluster.await_status(train, ready=1)
    for name in cluster.list("pods"):
        cluster.patch(resource("v1", "Pod", name), {"metadata": {"finalizers": None}})
