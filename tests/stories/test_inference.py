"""A real Deployment controller rolls and scales a service beside a training job."""

import os
import re
from pathlib import Path

import pytest
import yaml

from gangline.dialects.reader.deletion_cost import COST
from tests.support.commands import eventually, gangline

GUIDE = Path(__file__).parents[2] / "docs" / "inference.md"


@pytest.mark.slow
def test_training_resumes_after_a_rollout_and_after_scaling(box):
    queue, service = yaml.safe_load_all(re.search(r"```yaml\n(.*?)```", GUIDE.read_text(), re.S)[1])

    def command(*arguments):
        result = gangline(*arguments, env=os.environ | {"KUBECONFIG": str(box.folder.kubeconfig)})
        assert result.returncode == 0, result.stderr
        return result.stdout

    def pods(prefix):
        return [pod for name, pod in box.list("pods").items() if name.startswith(prefix)]

    def running(prefix, count, but=()):
        found = [pod for pod in pods(prefix) if pod["status"]["phase"] == "Running"]
        names = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in found}
        return names if len(names) == count and names.keys().isdisjoint(but) else None

    box.create(queue, service)
    old = eventually(lambda: running("vllm", 2))
    command("run", "--name=train", "--image=x", "--pods=3", "--gpus=8", "--", "sleep", "99999")
    first_run = eventually(lambda: running("train", 3))

    box.patch(service, {"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}})
    new = eventually(lambda: running("vllm", 2, but=old))
    assert len(set(new.values())) == 1
    second_run = eventually(lambda: running("train", 3, but=first_run))

    box.patch(service, {"spec": {"replicas": 3}})
    eventually(lambda: running("vllm", 3))
    said = [command("why", name) for name in running("vllm", 3)]
    assert sum("is protected" in each for each in said) == 2
    eventually(lambda: all(COST in pod["metadata"]["annotations"] for pod in pods("vllm")))

    # Left alone, the ReplicaSet would delete one of the two that share a node.
    box.patch(service, {"spec": {"replicas": 2}})
    assert len(set(eventually(lambda: running("vllm", 2)).values())) == 1
    eventually(lambda: running("train", 3, but=second_run))
