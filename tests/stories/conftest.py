"""Each file here has a sandbox of its own, and uses it as people would: through the commands."""

import os
import re
from itertools import count
from pathlib import Path

import pytest
import yaml

from gangline.inputs.cluster import cluster_nodes
from gangline.sandbox.folder import Folder
from gangline.sandbox.lifecycle import Plan, sandbox
from tests.support.browser import chromium
from tests.support.cluster import Cluster, kubeconfig_as
from tests.support.commands import gangline

ROOT = Path(__file__).parents[2]

_numbers = count()


@pytest.fixture(scope="module")
def box(request, binaries, tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("sandbox"))
    plan = Plan(cluster_nodes(4, None), scheduler=getattr(request.module, "SCHEDULER", True))
    with sandbox(folder, binaries, plan):
        yield Cluster(folder)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def person(tmp_path):
    def person(cluster, *roles):
        """Returns the command, as run by someone with just these roles."""
        for role in roles:
            cluster.grant(role)
        token = cluster.token()
        config = kubeconfig_as(cluster, tmp_path / f"config-{cluster.namespace}", {"token": token})
        environment = os.environ | {"KUBECONFIG": str(config), "XDG_CONFIG_HOME": str(tmp_path)}

        def command(*arguments, code=0):
            result = gangline(*arguments, env=environment, cwd=tmp_path)
            assert result.returncode == code, result.stderr
            return result.stdout + result.stderr

        command.token, command.kubeconfig, command.environment = token, config, environment
        return command

    return person


@pytest.fixture
def researchers_role():
    manual = (ROOT / "docs" / "run.md").read_text()
    return yaml.safe_load(re.search(r"```yaml\n(apiVersion: rbac.*?)```", manual, re.S)[1])


@pytest.fixture
def lab(box):
    lab = Cluster(box.folder, f"lab-{next(_numbers)}")
    lab.add_namespace(lab.namespace)
    yield lab
    for each in (lab, box):
        each.call("DELETE", f"/apis/batch/v1/namespaces/{each.namespace}/jobs")
        each.call("DELETE", f"/api/v1/namespaces/{each.namespace}/pods?gracePeriodSeconds=0")


@pytest.fixture
def ann(lab, person, researchers_role):
    return person(lab, researchers_role)
