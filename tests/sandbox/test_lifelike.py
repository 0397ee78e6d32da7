"""A sandbox as other projects' tests meet it: its pods' pace, its defaults, and given CRDs."""

import pytest
import yaml

from gangline.dialects.core.pod_objects import POD
from gangline.errors import InputError
from gangline.sandbox import crds
from gangline.sandbox.folder import Folder
from tests.support.cluster import Cluster
from tests.support.commands import eventually, gangline, gangline_json
from tests.support.manifests import container, pod, resource, volcano_queue


def ray_service_crd(**spec):
    (crd,) = (each for each in crds.definitions() if each["spec"]["names"]["kind"] == "RayService")
    return crd | {"spec": crd["spec"] | spec}


@pytest.fixture(scope="module")
def cluster(binaries, tmp_path_factory):
    path, given = tmp_path_factory.mktemp("sandbox"), tmp_path_factory.mktemp("given")
    webhook = {"clientConfig": {"url": "https://127.0.0.1:1"}, "conversionReviewVersions": ["v1"]}
    crd = ray_service_crd(scope="Cluster", conversion={"strategy": "Webhook", "webhook": webhook})
    (given / "crd.yaml").write_text(yaml.safe_dump(crd))
    (path / "queue.yaml").write_text(yaml.safe_dump(volcano_queue("applied")))
    flags = ["--no-scheduler", "--crds", given, "--apply", path / "queue.yaml"]
    gangline_json("sandbox", "up", "--dir", path, *flags)
    yield Cluster(Folder(path))
    gangline("sandbox", "down", "--dir", path)


@pytest.mark.slow
def test_a_pod_is_created_runs_and_gets_a_last_phase_as_it_goes(cluster):
    since = cluster.call("GET", "/api/v1/pods")["metadata"]["resourceVersion"]
    cluster.create(manifest := pod("slow", nodeName="h100-0"))
    cluster.await_status(manifest, phase="Running")
    cluster.delete(manifest, grace=2)
    eventually(lambda: not cluster.get(manifest))

    seen = [each["object"]["status"] for each in cluster.changes(POD, since)]
    states = [(s["phase"], *s["containerStatuses"][0]["state"]) for s in seen[1:]]
    assert list(dict.fromkeys(states)) == [
        ("Pending", "waiting"),
        ("Running", "running"),
        ("Failed", "terminated"),
    ]


@pytest.mark.slow
def test_a_crashing_pod_restarts_until_an_annotation_ends_it(cluster):
    manifest = pod("crash", nodeName="h100-0", containers=[container(command=["false"])])
    cluster.create(manifest)
    cluster.await_status(manifest, phase="Running")
    eventually(lambda: cluster.get(manifest)["status"]["containerStatuses"][0]["restartCount"])
    cluster.finish("crash")
    cluster.await_status(manifest, phase="Succeeded")


@pytest.mark.slow
def test_a_replication_controller_gets_its_pods(cluster):
    template = {"metadata": {"labels": {"app": "rc"}}, "spec": pod("")["spec"]}
    cluster.create(resource("v1", "ReplicationController", "rc", spec={"template": template}))
    eventually(lambda: any(name.startswith("rc-") for name in cluster.list("pods")))


@pytest.mark.slow
def test_volcanos_queues_defaults_and_limits_are_there(cluster):
    queues = cluster.call("GET", cluster.path(volcano_queue("")))["items"]
    weights = {each["metadata"]["name"]: each["spec"]["weight"] for each in queues}
    assert weights == {"root": 1, "default": 1, "applied": 1}
    assert not cluster.admits(volcano_queue("light", weight=0))
    assert not cluster.admits(volcano_queue("child", parent="Not_a_name"))
    workload = resource("kueue.x-k8s.io/v1beta1", "Workload", "w", spec={"other": 1})
    assert cluster.admits(workload)["spec"] == {"active": True, "other": 1}


@pytest.mark.slow
def test_a_given_crd_replaces_ours_and_loses_its_webhook(cluster):
    spec = cluster.get(ray_service_crd())["spec"]
    assert (spec["scope"], spec["conversion"]) == ("Cluster", {"strategy": "None"})


@pytest.mark.parametrize(
    ("documents", "words"),
    [
        ([pod("p")], "has no CustomResourceDefinition"),
        ([ray_service_crd() | {"apiVersion": "apiextensions.k8s.io/v1beta1"}], "apiVersion must"),
        ([ray_service_crd(group="example.com")], "must be rayservices.example.com"),
        ([ray_service_crd(versions=[])], "serves no version"),
        ([ray_service_crd(names=3)], "spec.names: Expected object"),
        ([ray_service_crd(), ray_service_crd(scope="Cluster")], "defines it differently"),
    ],
)
def test_a_bad_crd_is_refused_with_its_file(tmp_path, documents, words):
    (tmp_path / "given.yaml").write_text(yaml.safe_dump_all(documents))
    with pytest.raises(InputError, match=f"given.yaml.*{words}"):
        crds.read_definitions([tmp_path / "given.yaml"])
