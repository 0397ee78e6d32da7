"""The chart's values that docs/platforms.md gives for each platform."""

import re

import pytest
import yaml

from tests.support.chart import CHART, rendered
from tests.support.commands import gangline
from tests.test_chart_values import IDS, of_kind, pod_of

pytestmark = pytest.mark.usefixtures("binaries")


def test_each_platform_s_values_render_and_do_what_the_page_says(tmp_path):
    page = (CHART.parent / "docs" / "platforms.md").read_text()
    gke, eks, aks, openshift, operator = (
        rendered(**yaml.safe_load(block)) for block in re.findall("```yaml\n(.*?)```", page, re.S)
    )
    assert "system:authenticated" not in str(of_kind(gke, "RoleBinding"))
    ports = {each["name"]: each["containerPort"] for each in pod_of(gke)["containers"][0]["ports"]}
    assert {ports["api"], ports["webhook"]} == {443, 10250}
    assert pod_of(gke)["securityContext"].keys() >= {"sysctls", *IDS}
    assert pod_of(eks)["hostNetwork"]
    template = of_kind(aks, "Deployment")["gangline"]["spec"]["template"]
    assert template["metadata"]["annotations"]["kubernetes.azure.com/no-http-proxy-vars"] == "true"
    assert not IDS & pod_of(openshift)["securityContext"].keys()
    assert "gpu-operator" in str(of_kind(operator, "ValidatingAdmissionPolicy"))

    config = tmp_path / "config.yaml"
    config.write_text(of_kind(operator, "ConfigMap")["gangline-config"]["data"]["config.yaml"])
    checked = gangline("serve", "--check", "--config", config)
    assert checked.returncode == 0, checked.stderr
