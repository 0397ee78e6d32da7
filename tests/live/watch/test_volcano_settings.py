"""`serve` finds Volcano's settings under any release name, and follows them."""

from tests.support.commands import eventually
from tests.support.manifests import node, pod, priority_class, resource, volcano_queue

IN_QUEUE = {"gangline.dev/queue": "q"}


def test_settings_under_another_release_name_forbid_eviction_until_they_allow_it(cluster, serve):
    def actions(text):
        return {"data": {"volcano-scheduler.conf": f'actions: "{text}"\n'}}

    settings = resource("v1", "ConfigMap", "prod-scheduler-configmap", **actions("allocate"))
    settings["metadata"]["namespace"] = "volcano-system"
    cluster.call(
        "POST", "/api/v1/namespaces", {"metadata": {"name": "volcano-system"}}, allow=[409]
    )
    cluster.create(settings, priority_class("high", 100), volcano_queue("q"), node("a"))
    serve()
    cluster.create(low := pod("low", 8, labels=IN_QUEUE))
    cluster.await_bound("low")
    cluster.create(pod("high", 8, labels=IN_QUEUE, priorityClassName="high"))
    cluster.await_message("high", "room for 0")
    assert "deletionTimestamp" not in cluster.get(low)["metadata"]

    cluster.patch(settings, actions("allocate, preempt"))
    eventually(lambda: "deletionTimestamp" in cluster.get(low)["metadata"])
    cluster.delete(settings)
