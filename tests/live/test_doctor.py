"""`doctor` on the real API server, with each trap set and then taken away."""

from base64 import b64encode
from datetime import UTC, datetime, timedelta

import pytest

from gangline.client.doctor.examine import examine
from gangline.client.session import Access, run_in
from gangline.kube import certificates
from tests.live.test_chart_installed import release  # noqa: F401
from tests.support.claims import device, device_class, device_slice
from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually
from tests.support.manifests import GPU, container, node, pod, resource, resource_quota

ADMISSION = "admissionregistration.k8s.io/v1"
RBAC = "rbac.authorization.k8s.io/v1"
H100 = {"cloud.google.com/gke-accelerator": "nvidia-h100-80gb"}
CRD = "apiextensions.k8s.io/v1", "CustomResourceDefinition"


class Report(list):
    def has(self, level, topic, *words):
        found = (each.message for each in self if (each.level, each.topic) == (level, topic))
        return any(all(word in message for word in words) for message in found)

    def topics(self, level):
        return {each.topic for each in self if each.level == level}


@pytest.fixture
def doctor(cluster):
    def doctor(kubeconfig=cluster.folder.kubeconfig):
        access = Access(kubeconfig, namespace=cluster.namespace, state_namespace=cluster.namespace)
        report = Report(run_in(access, examine))
        print(*(f"{each.level} {each.topic}: {each.message}" for each in report), sep="\n")
        return report

    return doctor


def taint(key, value=""):
    return {"key": key, "value": value, "effect": "NoSchedule"}


def hook(name, /, **service):
    target = {"clientConfig": {"service": service}, "failurePolicy": "Ignore"}
    return {"name": name, **target, "sideEffects": "None", "admissionReviewVersions": ["v1"]}


def secret(name, files):
    data = {key: b64encode(content).decode() for key, content in files.items()}
    return resource("v1", "Secret", name, data=data)


def test_it_tells_what_keeps_jobs_from_the_gpus(cluster, doctor, token, tmp_path):
    policy = resource("nvidia.com/v1", "ClusterPolicy", "gpus", spec={"cdi": {"enabled": True}})
    kueue = [hook("vclusterqueue.kb.io", namespace="batch", name="queues")]
    cluster.create(
        node("cloud", labels=H100, taints=[taint("sku", "gpu"), taint(GPU, "present")]),
        node("bare", gpus=2, taints=[taint("node.kubernetes.io/unreachable")]),
        node("amd", gpus=0, resources={"amd.com/gpu": "4"}),
        policy,
        resource(ADMISSION, "ValidatingWebhookConfiguration", "renamed", webhooks=kueue),
    )
    report = doctor()
    assert report.has("ok", "GPUs", "8 NVIDIA-H100-80GB-HBM3, 4 amd.com/gpu, 2 of no known model")
    assert report.has("note", "GPUs", "the model of bare;")
    assert report.has("note", "GPUs", "GPU memory on bare;")
    assert report.has("note", "taints", "off cloud,", "`run --toleration sku=gpu:NoSchedule`")
    assert report.has("note", "taints", f"{GPU}=present", "`gangline run` has it")
    assert not report.has("note", "taints", "unreachable")
    assert report.has("note", "Kueue", "installed in batch", "delete renamed")
    assert report.has("problem", "sharing", "no RuntimeClass nvidia")
    assert report.topics("problem") == {"sharing"}

    nobody = doctor(kubeconfig_as(cluster, tmp_path / "config", {"token": token}))
    for topic in ("chart", "certificate", "GPUs", "sharing", "taints", "Kueue", "autoscaler"):
        assert nobody.has("note", topic, "not checked"), topic
    assert not nobody.topics("problem")

    cluster.create(resource("node.k8s.io/v1", "RuntimeClass", "nvidia", handler="nvidia"))
    assert not doctor().topics("problem")
    cluster.patch(policy, {"spec": {"cdi": {"nriPluginEnabled": True}}})
    assert doctor().has("note", "sharing", "nriPluginEnabled")


@pytest.mark.slow
def test_a_forbidden_kind_is_not_taken_for_an_empty_one(cluster, doctor, token, tmp_path):
    rules = [{"apiGroups": ["", "nvidia.com"], "resources": ["*"], "verbs": ["get", "list"]}]
    cluster.grant(resource(RBAC, "ClusterRole", "some", rules=rules))
    cluster.create(
        resource("nvidia.com/v1", "ClusterPolicy", "gpus", spec={"cdi": {"enabled": True}}),
        node("n", taints=[taint("sku", "gpu")]),
    )
    kubeconfig = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
    report = eventually(lambda: (found := doctor(kubeconfig)).has("ok", "GPUs") and found)
    assert report.has("note", "sharing", "not checked: you may not list runtimeclasses")
    assert report.has("note", "taints", "not checked: you may not create pods")
    assert not report.topics("problem")


@pytest.mark.slow
@pytest.mark.usefixtures("dra")
def test_gpus_that_only_claims_can_use(cluster, doctor):
    cluster.create(node("n", gpus=0), device_slice("n", device("a")), device_class("gpus"))
    assert doctor().has("note", "DRA", "GPUs of n;", "extendedResourceName")
    cluster.patch(node("n"), {"status": node("n", gpus=1)["status"]}, "/status")
    assert not doctor().has("note", "DRA")


@pytest.mark.slow
def test_a_conversion_webhook_with_nobody_behind_it(cluster, doctor):
    crd = resource(*CRD, "localqueues.kueue.x-k8s.io")
    target = {"service": {"namespace": "kueue-system", "name": "stopped"}}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": target}
    cluster.patch(crd, {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}})
    try:
        assert doctor().has("problem", "conversion", "kueue-system/stopped", "localqueues")
    finally:
        cluster.patch(crd, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})


@pytest.mark.slow
def test_it_says_which_of_the_chart_s_values_to_set(cluster, doctor, release):  # noqa: F811
    # No sandbox has security context constraints, so a policy refuses the pods in their words.
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    refusal = {
        "expression": "object.spec.?securityContext.?fsGroup.orValue(0) != 65532",
        "message": "unable to validate against any security context constraint",
    }
    spec = {"matchConstraints": {"resourceRules": [rule | {"resources": ["pods"]}]}}
    binding = {"policyName": "scc", "validationActions": ["Deny"]}
    cluster.create(
        resource(
            ADMISSION, "ValidatingAdmissionPolicy", "scc", spec=spec | {"validations": [refusal]}
        ),
        resource(ADMISSION, "ValidatingAdmissionPolicyBinding", "scc", spec=binding),
        node("n", labels=H100 | {"cloud.google.com/gke-nodepool": "gpus"}),
        resource("v1", "ConfigMap", "cluster-autoscaler-status"),
        resource("v1", "ConfigMap", "proxy", data={"https_proxy": "http://proxy.test"}),
    )
    eventually(lambda: not cluster.admits(pod("p", securityContext={"fsGroup": 65532})))
    cluster.add_namespace("nvidias")
    operator = pod("operator", containers=[container(image="nvcr.io/nvidia/gpu-operator:v25")])
    operator["metadata"]["namespace"] = "nvidias"
    del operator["spec"]["schedulerName"]
    cluster.create(operator)
    proxied = {"envFrom": [{"configMapRef": {"name": "proxy"}}]}
    release(
        **proxied,
        flowSchema={"enabled": False},
        forbidBypass={"enabled": True},
        autoscaling={"enabled": False},
    )
    report = eventually(lambda: (r := doctor()).has("problem", "chart", "`openshift: true`") and r)
    assert report.has("problem", "callers", "any Google account")
    assert report.has("problem", "proxy", "add 10.96.0.1 to NO_PROXY")
    assert report.has("problem", "bypass", "in nvidias;")
    assert report.has("problem", "network", "api port", "none of Gangline's pods is ready")
    assert report.has("note", "lease", "flowSchema.enabled")
    assert report.has("note", "autoscaler", "autoscaling.enabled")

    release(
        **proxied,
        env=[{"name": "NO_PROXY", "value": "10.96.0.0/16"}],
        openshift=True,
        replicas=1,
        callers=[{"kind": "Group", "name": "ml"}],
        forbidBypass={"enabled": True, "exemptNamespaces": ["nvidias"]},
    )
    # With no address, the pod is behind no Service, and the API server dials nothing.
    (name,) = eventually(lambda: cluster.list("pods"))
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    cluster.patch(pod(name), ready, "/status")
    report = eventually(lambda: (found := doctor()).has("ok", "chart") and found)
    assert report.has("problem", "network", "reach port 8643", "`ports.api`", "`hostNetwork`")
    assert report.has("problem", "network", "has not registered its webhook")
    assert report.topics("problem") == {"network"}
    assert not report.topics("note") & {"lease", "proxy", "rights", "autoscaler"}
    assert report.has("ok", "keepers") and report.has("ok", "autoscaler", "may ask")

    cluster.create(quota := resource_quota({f"requests.{GPU}": "16"}))
    eventually(lambda: doctor().has("note", "autoscaler", "bounds the requests.nvidia.com/gpu"))
    cluster.patch(quota, {"spec": {"hard": {f"requests.{GPU}": "4"}}})
    eventually(lambda: doctor().has("problem", "autoscaler", "placeholders", "exceeded quota"))
    limits = [{"type": "Container", "min": {"cpu": "100m"}}]
    cluster.create(resource("v1", "LimitRange", "least", spec={"limits": limits}))
    for role in ("gangline-read", "gangline-cluster"):
        cluster.patch(resource(RBAC, "ClusterRole", role), {"rules": []})
    report = eventually(
        lambda: (found := doctor()).has("problem", "keepers", "minimum cpu") and found
    )
    for kind in ("runtimeclasses", "clusterpolicies", "limitranges"):
        assert report.has("problem", "rights", f"may not list {kind}")
    has_claims = bool(cluster.call("GET", "/apis/resource.k8s.io", allow=[404]))
    assert any("resourceclaims/binding" in each.message for each in report) == has_claims
    assert report.has("problem", "autoscaler", "lacks: patch nodes")


@pytest.mark.slow
def test_the_webhook_and_its_certificate(cluster, doctor, release, serve, monkeypatch):  # noqa: F811
    host = f"gangline.{cluster.namespace}.svc"
    release(tls={"existingSecret": "own"}, replicas=0)
    assert doctor().has("problem", "certificate", "own lacks tls.crt")
    cluster.create(secret("own", certificates.new_secret(host)))
    assert "certificate" in (report := doctor()).topics("ok") - report.topics("problem")

    scheduler = serve(f"--state-namespace={cluster.namespace}")
    report = eventually(lambda: (found := doctor()).has("ok", "network", "webhook") and found)
    assert report.has("problem", "certificate", "caBundle")
    scheduler.kill()

    class LongAgo(datetime):
        @staticmethod
        def now(zone):
            return datetime.now(UTC) - timedelta(days=4000)

    monkeypatch.setattr(certificates, "datetime", LongAgo)
    stale = certificates.new_secret("other.test")
    wrong = secret("own", stale | {"ca.crt": certificates.Authority("another").certificate})
    cluster.patch(wrong, wrong)
    report = doctor()
    assert report.has("problem", "network", "does not reach the webhook port", "refused")
    for words in (f"is for other.test, and not for {host}", "expired on", "by its ca.crt"):
        assert report.has("problem", "certificate", words)
