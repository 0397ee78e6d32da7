"""Kinds and versions that real users' files have beside the usual ones."""

import pytest

from tests.support.family import app_wrapper
from tests.support.jobs import cluster_queue, flavor, kueue_job, queued, quota, ray_cluster_spec
from tests.support.manifests import job, node, resource

QUEUE = (flavor("any"), *cluster_queue("team", quota({"any": 8})))


def seen(found):
    return [(gang.kind, gang.queue, gang.pods, gang.gpus) for gang in found.gangs], found.notes


def test_a_wrapped_job_is_a_gang_in_its_wrappers_queue(files):
    wrapper = queued(app_wrapper("w", job("j", 2, 1, template={"schedulerName": None})))
    assert seen(files.check(*QUEUE, wrapper)) == ([("AppWrapper", "team", 2, 2)], [])
    assert files.runs([node("a")], *QUEUE, wrapper) == [(0, 3600)] * 2


@pytest.mark.parametrize(
    ("version", "kind", "levels"),
    [
        ("v1", "Service", []),
        ("v1", "ConfigMap", []),
        ("networking.k8s.io/v1", "Ingress", []),
        ("monitoring.coreos.com/v1", "PodMonitor", ["approximated"]),
        ("example.com/v1", "TuningJob", ["refused"]),
    ],
)
def test_a_queues_label_does_not_make_a_job_of_all_that_has_it(files, version, kind, levels):
    found = files.check(*QUEUE, kueue_job("j", 1, 1), queued(resource(version, kind, "beside")))
    assert [gang.name for gang in found.gangs] == ["j"]
    assert [note.level for note in found.notes] == levels


@pytest.mark.parametrize("kind", ["RayCluster", "RayJob", "RayService"])
def test_rays_older_version_is_read_as_the_newer_is(files, kind):
    cluster = ray_cluster_spec(1, 1)
    spec = {
        "RayCluster": cluster,
        "RayJob": {"rayClusterSpec": cluster},
        "RayService": {"rayClusterConfig": cluster},
    }[kind]
    old, new = (resource(f"ray.io/{each}", kind, "r", spec=spec) for each in ("v1alpha1", "v1"))
    assert seen(files.check(old)) == seen(files.check(new))
    assert files.starts(1, old) == {"r": 0}


def test_a_pod_template_file_of_sparks_is_passed_over_but_a_nameless_pod_is_refused(files):
    fragment = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {"schedulerName": "x"}}
    assert [note.level for note in files.check(fragment).notes] == ["note"]
    whole = fragment | {"spec": job("j", 1)["spec"]["template"]["spec"]}
    assert "needs a metadata.name" in files.said("refused", whole)
