"""The simulator as NVIDIA's ComputeDomain controller."""

import pytest

from gangline.errors import InputError
from gangline.inputs.cluster import pool_nodes
from gangline.inputs.pools import Pool
from tests.support.claims import compute_domain, in_domain
from tests.support.manifests import job, resource

NODES = list(pool_nodes(Pool(2, gpus=4)))


def test_a_job_in_a_domain_runs(files):
    manifests = in_domain(job("train", 2, 4), "channel"), compute_domain("domain", "channel")
    (result,) = files.simulate(NODES, *manifests).values()
    assert (result.pods, result.gpus, result.started) == (2, 8, 0)
    assert not files.check(*manifests).notes


def test_a_node_has_one_channel(files):
    jobs = (in_domain(job(name, 2, 1), "channel") for name in "ab")
    assert files.starts(NODES, compute_domain("domain", "channel"), *jobs) == {"a": 0, "b": 3600}


def test_a_domain_with_no_channel_is_refused(files):
    domain = resource("resource.nvidia.com/v1beta1", "ComputeDomain", "d", spec={"numNodes": 2})
    with pytest.raises(
        InputError, match=r"ComputeDomain d: spec: .*missing required field channel"
    ):
        files.simulate(NODES, domain, job("train", 1))
