"""What a platform team can set in the chart. tests/live/test_chart_installed.py installs it."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from gangline.cli.config import Config
from tests.support.chart import CHART, helm, rendered
from tests.support.manifests import node, pod, priority_class, volcano_group, volcano_pod
from tests.support.world import World

pytestmark = pytest.mark.usefixtures("binaries")

RELEASED = Path(__file__).parent / "fixtures" / "v1" / "chart"
IDS = {"runAsUser", "runAsGroup", "fsGroup"}


def of_kind(objects, kind):
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def pod_of(objects):
    return of_kind(objects, "Deployment")["gangline"]["spec"]["template"]["spec"]


def rights(objects):
    """Each as the role's name, a verb and a resource."""
    return {
        (role["metadata"]["name"], verb, resource)
        for role in objects
        for rule in role.get("rules", ())
        for verb in rule["verbs"]
        for resource in rule["resources"]
    }


def test_it_renders_the_same_twice():
    assert helm("template", "gangline", CHART) == helm("template", "gangline", CHART)


def test_the_released_values_alone_give_the_same_as_the_defaults(tmp_path):
    """They are all that `helm upgrade --reuse-values` passes."""
    shutil.copytree(CHART, tmp_path / "chart")
    shutil.copy(RELEASED / "values.yaml", tmp_path / "chart")
    assert helm("template", "gangline", tmp_path / "chart") == helm("template", "gangline", CHART)


@pytest.mark.parametrize(
    "flag",
    [
        "--set=openshift=true",
        "--api-versions=security.openshift.io/v1",
        "--set=" + ",".join(f"podSecurityContext.{name}=null" for name in sorted(IDS)),
    ],
)
def test_the_ids_can_be_left_to_openshift(flag):
    objects = filter(None, yaml.safe_load_all(helm("template", "gangline", CHART, flag)))
    wanted = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    assert pod_of(objects)["securityContext"] == wanted


def test_the_ports_follow_the_values_and_the_settings():
    objects = rendered(ports={"webhook": 10250}, config={"listen": "[::]:9000"})
    config = yaml.safe_load(of_kind(objects, "ConfigMap")["gangline-config"]["data"]["config.yaml"])
    addresses = [config[key] for key in ("listen", "listenTls", "webhookListen")]
    assert addresses == ["[::]:9000", ":8643", ":10250"]
    ports = {p["name"]: p["containerPort"] for p in pod_of(objects)["containers"][0]["ports"]}
    assert ports == {"http": 9000, "api": 8643, "webhook": 10250}


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"config": {"listen": "127.0.0.1:8642"}}, "set ports.http"),
        ({"hostNetwork": True, "ports": {"webhook": 10250}}, "the kubelet's"),
        ({"tls": {"existingSecret": "a", "certManager": {"enabled": True}}}, "only one of"),
        ({"ingress": {"enabled": True}}, "needs an ingress.host"),
        ({"config": {"halflife": "1h"}}, "halflife"),
    ],
)
def test_values_that_cannot_work_are_refused(values, words):
    with pytest.raises(AssertionError, match=words):
        rendered(**values)


def test_an_existing_secret_is_mounted_and_nothing_is_made():
    objects = rendered(tls={"existingSecret": "ours"}, config={"keptLogLines": 0})
    assert {"name": "tls", "secret": {"secretName": "ours"}} in pod_of(objects)["volumes"]
    assert "initContainers" not in pod_of(objects)
    assert not of_kind(objects, "Secret")
    assert "secrets" not in {resource for *_, resource in rights(objects)}


@pytest.mark.parametrize("issuer", [{}, {"kind": "ClusterIssuer", "name": "internal"}])
def test_cert_manager_is_asked_for_the_secret_that_is_mounted(issuer):
    objects = rendered("ns", tls={"certManager": {"enabled": True, "issuerRef": issuer}})
    certificates, issuers = of_kind(objects, "Certificate"), of_kind(objects, "Issuer")
    own = certificates["gangline"]["spec"]
    assert own["dnsNames"] == ["gangline.ns.svc"]
    mounted = {"name": "tls", "secret": {"secretName": own["secretName"]}}
    assert mounted in pod_of(objects)["volumes"]
    if issuer:
        assert (own["issuerRef"], issuers) == (issuer, {})
    else:
        authority = certificates["gangline-authority"]["spec"]
        signer = issuers[own["issuerRef"]["name"]]["spec"]["ca"]
        assert signer["secretName"] == authority["secretName"]
        assert "selfSigned" in issuers[authority["issuerRef"]["name"]]["spec"]


@pytest.mark.parametrize("callers", [[], [{"kind": "Group", "name": "researchers"}]])
def test_the_callers_replace_everyone(callers):
    objects = rendered(callers=callers)
    assert "system:authenticated" not in str(objects)
    binding = of_kind(objects, "RoleBinding").get("gangline-caller", {})
    assert binding.get("subjects", []) == callers


def test_turning_off_dry_runs_and_autoscaling_takes_their_rights_away():
    without = rendered(admission={"dryRun": False}, autoscaling={"enabled": False})
    lost = rights(rendered()) - rights(without)
    assert {each for each in lost if each[0] != "gangline"} == {
        ("gangline-jobs", "create", "pods"),
        ("gangline-cluster", "patch", "nodes"),
    }
    own = {resource for role, _, resource in lost if role == "gangline"}
    assert own == {"pods", "pods/status", "podtemplates", "provisioningrequests"}
    assert ("gangline", "create", "pods") in rights(without)  # For the keepers.
    assert "--no-autoscaling" in pod_of(without)["containers"][0]["args"]


def test_a_trial_may_bind_claims_which_kubernetes_checks_cluster_wide():
    objects = rendered(config={"onlyNamespaces": ["lab"]})
    assert ("gangline-cluster", "update", "resourceclaims/binding") in rights(objects)
    assert "gangline-cluster" in of_kind(objects, "ClusterRoleBinding")


def test_the_researchers_role_is_the_manuals():
    manual = (CHART.parent / "docs" / "run.md").read_text()
    documented = yaml.safe_load(re.search(r"```yaml\n(.*?)```", manual, re.S)[1])
    team = [{"kind": "Group", "name": "vision-team"}]
    role, binding = (
        each
        for each in rendered(researchers=[{"namespace": "vision", "subjects": team}])
        if each["metadata"].get("namespace") == "vision"
    )
    assert role == documented | {"metadata": documented["metadata"] | {"namespace": "vision"}}
    assert (binding["roleRef"]["name"], binding["subjects"]) == (role["metadata"]["name"], team)


def test_the_chart_knows_exactly_the_settings_that_serve_does():
    schema = json.loads((CHART / "values.schema.json").read_text())
    known = schema["properties"]["config"]["propertyNames"]["enum"]
    assert sorted(known) == sorted(Config.__struct_encode_fields__)


@pytest.mark.parametrize(
    ("values", "named", "made"),
    [
        ({}, "gangline", ["gangline"]),
        ({"priorityClassName": "ours"}, "ours", []),
        ({"priorityClass": {"create": False}}, "", []),
        ({"shadow": True}, "", []),
    ],
)
def test_the_scheduler_gets_a_priority_class_unless_told_otherwise(values, named, made):
    objects = rendered(**values)
    assert pod_of(objects)["priorityClassName"] == named
    assert [*of_kind(objects, "PriorityClass")] == made
    is_guarded = "gangline-priority-class" in of_kind(objects, "ValidatingAdmissionPolicyBinding")
    assert is_guarded == bool(made)


def test_a_pod_group_that_names_the_charts_priority_class_gains_nothing():
    charts = of_kind(rendered(), "PriorityClass")["gangline"]

    def first_to_start(named):
        group = volcano_group("late", minMember=1, priorityClassName="gangline")
        late = volcano_pod("late-0", "late", gpus=8)
        return [*World(node("a"), named, pod("early", 8), group, late).decide()]

    assert first_to_start(charts) == ["early"]
    assert first_to_start(priority_class("gangline", 100)) == ["late-0"]
