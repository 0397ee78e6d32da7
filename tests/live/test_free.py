"""`gangline free` on a tainted pool."""

import json
import os

import pytest

from tests.support.commands import gangline
from tests.support.manifests import node

pytestmark = pytest.mark.slow


def test_it_counts_the_nodes_that_saved_tolerations_open(cluster, serve, tmp_path):
    cluster.create(node("n", taints=[{"key": "sku", "value": "gpu", "effect": "NoSchedule"}]))
    own = {"XDG_CONFIG_HOME": str(tmp_path), "KUBECONFIG": str(cluster.folder.kubeconfig)}

    def sizes(*flags):
        answer = gangline("free", "-o", "json", *flags, env=os.environ | own)
        return json.loads(answer.stdout)["models"][0]["sizes"][:1]

    assert sizes() == []
    saving = "--toleration=sku=gpu:NoSchedule", "--toleration=spot", "--save-defaults"
    gangline("run", *saving, env=os.environ | own)
    assert sizes() == sizes(f"--server=http://{serve().address}") == [{"pods": 1, "gpus": 8}]
