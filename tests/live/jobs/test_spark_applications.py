"""What Spark's operator needs of `serve`, shown without that operator."""

import pytest

from gangline.sandbox import crds
from tests.support.cluster import scheduled
from tests.support.commands import eventually
from tests.support.family import spark_application
from tests.support.manifests import node, pod, priority_class

NAME = "sparkapplications.sparkoperator.k8s.io"
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


@pytest.mark.slow
def test_a_job_whose_suspension_is_dropped_has_its_pods_evicted(cluster, serve, uninstall):
    crd = next(each for each in crds.definitions() if each["metadata"]["name"] == NAME)
    spec = {"type": "object", "properties": {"driver": OPEN, "executor": OPEN}}
    for version in crd["spec"]["versions"]:
        version["schema"] = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    uninstall(NAME)
    cluster.call("POST", cluster.path(crd), crd)
    app = spark_application("app", executors=0)
    eventually(lambda: cluster.call("POST", cluster.path(app), app, allow=[404, 429]))
    serve()

    labels = {"spark-role": "driver", "sparkoperator.k8s.io/app-name": "app"}
    cluster.create(priority_class("high", 9), node("a"), pod("driver", 8, labels=labels))
    cluster.await_bound("driver")
    cluster.create(pod("urgent", 8, priorityClassName="high"))
    eventually(lambda: "deletionTimestamp" in cluster.list("pods")["driver"]["metadata"])


@pytest.mark.slow
def test_a_spark_application_is_not_written_to_while_it_is_being_submitted(cluster, serve):
    serve()
    labels = {"spark-role": "driver", "sparkoperator.k8s.io/app-name": "app"}
    cluster.create(app := spark_application("app"))
    version = cluster.get(app)["metadata"]["resourceVersion"]
    cluster.create(pod("driver", labels=labels))
    eventually(lambda: scheduled(cluster.list("pods")["driver"]))
    cluster.create(pod("later", 8))
    eventually(lambda: scheduled(cluster.list("pods")["later"]))
    assert cluster.get(app)["metadata"]["resourceVersion"] == version

    cluster.patch(app, {"status": {"applicationState": {"state": "SUBMITTED"}}}, "/status")
    eventually(
        lambda: "gangline.dev/why" in cluster.get(app)["metadata"].get("annotations", {}), 20
    )
