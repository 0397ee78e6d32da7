"""`gangline run --toleration`."""

import os

import pytest
import yaml

from gangline import JobSpec
from gangline.client import defaults
from gangline.client.manifest import bundle
from tests.support.commands import gangline
from tests.support.manifests import GPU, node
from tests.support.world import World


def tolerations(*given, **flags):
    job = bundle(JobSpec("i", tolerations=given, **flags), "ns", []).job
    return job["spec"]["template"]["spec"].get("tolerations")


def test_a_toleration_is_spelled_as_a_taint_is():
    assert tolerations("a.io/pool", "sku=gpu", "spot=:NoExecute", "x:NoSchedule", gpus=0) == [
        {"key": "a.io/pool", "operator": "Exists"},
        {"key": "sku", "operator": "Equal", "value": "gpu"},
        {"key": "spot", "operator": "Equal", "value": "", "effect": "NoExecute"},
        {"key": "x", "operator": "Exists", "effect": "NoSchedule"},
    ]
    assert tolerations(gpus=0) is None
    assert [each["key"] for each in tolerations("sku", f"{GPU}:NoSchedule")] == [GPU, "sku"]


@pytest.mark.parametrize("text", ["", "=gpu", "sku:Never", "sku=a b", "a,b", "a/b/c", "sku\n"])
def test_a_mistake_in_one_is_named(text):
    with pytest.raises(ValueError, match="--toleration is"):
        JobSpec("i", tolerations=[text])


def test_one_string_is_not_taken_for_its_letters():
    with pytest.raises(ValueError, match="tolerations has the wrong type"):
        JobSpec("i", tolerations="sku")


def test_saved_and_given_ones_together_open_a_tainted_pool(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    defaults.save({"image": "i", "tolerations": ["sku=gpu"]})
    offline = os.environ | {"KUBECONFIG": str(tmp_path / "none")}
    printed = gangline("run", "--toleration=spot", "-o", "yaml", env=offline).stdout
    spec = next(yaml.safe_load_all(printed))["spec"]["template"]["spec"]
    taints = [{"key": key, "value": "gpu", "effect": "NoSchedule"} for key in ("sku", "spot")]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": spec}
    assert World(node("n", taints=taints), pod).decide() == {"p": "n"}
