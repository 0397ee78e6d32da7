"""Dry runs against a real API server, and life beside a Kueue that is not running."""

import json
import ssl
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gangline.kube.certificates import Authority
from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually, gangline_json
from tests.support.jobs import KUEUE, kueue_job
from tests.support.kueue import FAKE, await_running, await_webhook, await_why, is_suspended
from tests.support.manifests import GPU, container, job, node, pod, resource
from tests.test_admission_cases import SIDECAR, case

pytestmark = pytest.mark.slow

DISK = {"ephemeral-storage": "100Gi"}
TAINT = {"key": GPU, "value": "present", "effect": "NoSchedule"}


def webhooks(name, hook, url, **fields):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    webhook = {
        "name": hook,
        "clientConfig": url,
        "rules": [rule | {"resources": ["pods"]}],
        "objectSelector": {"matchExpressions": [{"key": "inject", "operator": "Exists"}]},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "timeoutSeconds": 30,
    }
    version = "admissionregistration.k8s.io/v1"
    return resource(version, "MutatingWebhookConfiguration", name, webhooks=[webhook | fields])


@pytest.fixture
def injector(cluster, tmp_path):
    """Registers a webhook that does to a pod what its label `inject` says."""
    authority, over = Authority("injector"), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked = review.pop("request")
            wish = asked["object"]["metadata"]["labels"]["inject"]
            if asked["dryRun"] and wish == "slowly":
                over.wait()
            sidecar = container("proxy", {"cpu": 99}) if wish == "huge" else SIDECAR
            patch = json.dumps([{"op": "add", "path": "/spec/containers/-", "value": sidecar}])
            review["response"] = {"uid": asked["uid"], "allowed": False}
            if not (asked["dryRun"] and wish == "no-dry-runs"):
                review["response"] |= {"allowed": True, "patchType": "JSONPatch"}
                review["response"]["patch"] = b64encode(patch.encode()).decode()
            body = json.dumps(review).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    (pem := tmp_path / "injector.pem").write_bytes(b"".join(authority.server("127.0.0.1")))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(pem)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = {"url": f"https://127.0.0.1:{server.server_port}"}
        address["caBundle"] = b64encode(authority.certificate).decode()
        cluster.create(configuration := webhooks("injector", "inject.example.com", address))
        probe = pod("probe", labels={"inject": "yes"})
        await_webhook(cluster, probe, lambda made: len(made["spec"]["containers"]) == 2)
        yield configuration
        over.set()
        server.shutdown()


@pytest.fixture
def start(cluster, serve, charts_rights, token, tmp_path):
    def start(*flags):
        cluster.create(*case("kueue-queues"))
        config = kubeconfig_as(cluster, tmp_path / "config", {"token": token})
        scheduler = serve(*flags, kubeconfig=config)
        await_webhook(cluster, kueue_job("probe", 1), lambda made: made["spec"]["suspend"])
        return scheduler

    return start


def injected(name, wish):
    manifest = kueue_job(name, 1)
    manifest["spec"]["template"]["metadata"]["labels"] = {"inject": wish}
    return manifest


def was_admitted(cluster, name):
    return "Admitted" in dict(cluster.events("Job", name))


def test_defaults_count_and_no_toleration_is_assumed_that_admission_does_not_add(cluster, start):
    cluster.create(node("n", labels=FAKE, taints=[TAINT]))
    scheduler = start()
    defaults, first, second = case("limit-range")
    cluster.create(defaults, first, second, intolerant := case("added-toleration")[1])
    await_running(cluster, "first", 2)
    await_why(cluster, second, "CPU")
    await_why(cluster, intolerant, "untolerated taint")
    assert not was_admitted(cluster, "second") and not was_admitted(cluster, "queued")
    assert "dry run" not in scheduler.log.read_text()


def test_sidecars_take_room_but_no_quota_and_bad_webhooks_stop_no_job(cluster, start, injector):
    cluster.create(node("n", labels=FAKE, resources=DISK))
    start()
    slow, huge = injected("slow", "slowly"), injected("huge", "huge")
    cluster.create(slow, huge, injected("refused", "no-dry-runs"), *case("injected-sidecar"))
    for name, pods in (("full", 2), ("refused", 1), ("slow", 1)):
        made = await_running(cluster, name, pods)
        assert all(len(each["spec"]["containers"]) == 2 for each in made)
    await_why(cluster, huge, "never fit")
    assert not was_admitted(cluster, "huge")

    where = "--kubeconfig", cluster.folder.kubeconfig, "-n", cluster.namespace
    eventually(lambda: gangline_json("why", "huge", *where)["reason"] == "NeverFits")
    cluster.delete(injector)
    await_running(cluster, "huge", 1)


def test_the_default_local_queue_takes_pods_and_deployments(cluster, start):
    start()
    default, bare, deployment = case("default-local-queue")
    cluster.create(default)
    await_webhook(cluster, bare, lambda made: made["spec"]["schedulerName"] == "gangline")
    cluster.create(bare, deployment)
    pods = eventually(lambda: len(found := cluster.list("pods").values()) == 2 and found)
    for each in pods:
        assert each["metadata"]["labels"][KUEUE + "queue-name"] == "default"
        assert each["spec"]["schedulerName"] == "gangline"


def test_kueues_webhooks_or_its_lease_at_home_keep_its_jobs_from_us(cluster, serve):
    home, lease, theirs = case("kueue-elsewhere")
    forged = lease | {"metadata": {"name": lease["metadata"]["name"]}}
    installed = webhooks("any-release", "mclusterqueue.kb.io", {"url": "https://127.0.0.1:1"})
    cluster.call("POST", cluster.path(home), home, allow=[409])
    cluster.create(node("n", labels=FAKE), *case("kueue-queues"), lease, forged, theirs)

    def is_left_alone(bystander):
        cluster.create(job(bystander, 1))
        await_running(cluster, bystander, 1)
        return is_suspended(cluster, theirs)

    scheduler = serve()
    assert is_left_alone("beside-the-lease")
    cluster.create(installed)
    cluster.delete(lease)
    scheduler.process.terminate()
    scheduler.process.wait()
    scheduler = serve()
    assert is_left_alone("beside-the-webhooks")
    cluster.delete(installed)
    eventually(lambda: not is_suspended(cluster, theirs))


@pytest.mark.parametrize(("setting", "is_installed"), [("take", True), ("leave", False)])
def test_a_setting_overrules_the_signs_of_kueue(cluster, serve, setting, is_installed):
    theirs = case("kueue-elsewhere")[2]
    cluster.create(node("n", labels=FAKE), *case("kueue-queues"), theirs)
    if is_installed:
        name = "kueue-mutating-webhook-configuration"
        cluster.create(webhooks(name, "mjob.kb.io", {"url": "https://127.0.0.1:1"}))
    serve("--kueue-jobs", setting)
    cluster.create(job("bystander", 1))
    await_running(cluster, "bystander", 1)
    eventually(lambda: is_suspended(cluster, theirs) == (setting == "leave"))


def test_a_status_that_can_never_be_written_is_logged_once(cluster, start):
    version, name = "admissionregistration.k8s.io/v1", "no-status"
    rule = {"apiGroups": ["kueue.x-k8s.io"], "apiVersions": ["*"], "operations": ["UPDATE"]}
    rules = {"resourceRules": [rule | {"resources": ["*/status"]}]}
    policy = {"matchConstraints": rules, "validations": [{"expression": "false"}]}
    binding = {"policyName": name, "validationActions": ["Deny"]}
    cluster.create(
        node("n", labels=FAKE),
        resource(version, "ValidatingAdmissionPolicy", name, spec=policy),
        resource(version, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    )
    scheduler = start()
    cluster.create(kueue_job("first", 1))
    eventually(lambda: scheduler.log.read_text().count("cannot write to") >= 2)
    for name in ("second", "third"):  # Each changes both queues' status, and runs for a retry.
        cluster.create(later := kueue_job(name, 1, duration="2s"))
        cluster.await_status(later, succeeded=1)
    assert scheduler.log.read_text().count("cannot write to") == 2
