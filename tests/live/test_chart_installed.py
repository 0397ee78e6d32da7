"""The chart, installed by helm on the real API server. tests/e2e runs its pods too."""

import socket
import ssl
import subprocess
import time
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import urllib3
import yaml

from bench.versions import BASELINE, CURRENT, baseline
from gangline.kube.credentials import Login
from gangline.sandbox.children import reserve_port
from tests.support.chart import CHART, helm, rendered
from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually, gangline
from tests.support.manifests import container, job, node, pod, queue, resource

pytestmark = pytest.mark.slow

RELEASED = Path(__file__).parents[1] / "fixtures" / "v1" / "chart"


@pytest.fixture
def release(cluster):
    """Installs or upgrades it in the test's namespace, and returns the pods' template."""
    where = "--kubeconfig", cluster.folder.kubeconfig, "-n", cluster.namespace

    def release(chart=CHART, *flags, **values):
        helm("upgrade", "--install", "gangline", chart, "--skip-crds", *where, *flags, **values)
        return cluster.list("deployments", "apis/apps/v1")["gangline"]["spec"]["template"]

    yield release
    helm("uninstall", "gangline", *where)


def own_kubeconfig(cluster, folder):
    path = f"/api/v1/namespaces/{cluster.namespace}/serviceaccounts/gangline/token"
    token = cluster.call("POST", path, {"spec": {}})["status"]["token"]
    return kubeconfig_as(cluster, folder / "config", {"token": token})


def sender(kubeconfig):
    own = Login(kubeconfig).load()
    http = urllib3.PoolManager(ssl_context=own.tls)
    headers = {"Authorization": own.authorization}
    return lambda method, path, body=None: http.request(
        method, own.server + path, json=body, headers=headers
    )


def test_pods_that_start_together_share_a_certificate_which_upgrades_keep(
    cluster, release, serve, tmp_path
):
    (step,) = release()["spec"]["initContainers"]
    kubeconfig = own_kubeconfig(cluster, tmp_path)

    def start(name):
        (tmp_path / name).mkdir()
        result = gangline(*step["args"][:-1], tmp_path / name, f"--kubeconfig={kubeconfig}")
        assert result.returncode == 0, result.stderr
        return {each.name: each.read_bytes() for each in (tmp_path / name).iterdir()}

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(start, "ab")
    release(replicas=3)
    kept = cluster.list("secrets")["gangline-certificate"]["data"]
    assert first == second == {name: b64decode(text) for name, text in kept.items()}

    port = reserve_port()
    flags = f"--certificates={tmp_path}/a", f"--listen-tls=127.0.0.1:{port}", "--no-webhook"
    scheduler = serve(*flags, f"--state-namespace={cluster.namespace}", kubeconfig=kubeconfig)
    trusting = ssl.create_default_context(cadata=second["ca.crt"].decode())
    with socket.create_connection(("127.0.0.1", port)) as plain:
        trusting.wrap_socket(plain, server_hostname=f"gangline.{cluster.namespace}.svc").close()
    cluster.create(node("n"), pod("p", 1))
    eventually(lambda: "p" in cluster.bound())
    assert "forbidden" not in scheduler.log.read_text()


def test_an_upgrade_from_the_released_chart_keeps_its_certificate(cluster, release):
    release(RELEASED, replicas=1)
    before = cluster.list("secrets")["gangline-tls"]["data"]
    for flags in (["--reuse-values"], []):
        spec = release(CHART, *flags)["spec"]
        assert cluster.list("secrets")["gangline-tls"]["data"] == before
        assert "gangline-tls" in [v.get("secret", {}).get("secretName") for v in spec["volumes"]]
        assert spec["securityContext"]["runAsUser"] == 65532


@pytest.fixture
def first_release():
    try:
        return baseline()
    except subprocess.CalledProcessError:
        pytest.skip(f"this clone's history lacks {BASELINE}")


def test_an_upgrade_from_the_first_release_restarts_no_pod_and_keeps_the_line(
    cluster, release, serve, first_release, monkeypatch, tmp_path
):
    def apply_crd(version):
        crd = yaml.safe_load((version.root / "chart" / "crds" / "queue.yaml").read_text())
        cluster.patch(crd, {"spec": crd["spec"]})

    def start(version):
        monkeypatch.setenv("PYTHONPATH", version.env["PYTHONPATH"])
        flags = f"--state-namespace={cluster.namespace}", "--no-webhook"
        return serve(*flags, kubeconfig=own_kubeconfig(cluster, tmp_path))

    def running():
        pods = cluster.list("pods").values()
        return {p["metadata"]["uid"]: p["metadata"]["name"] for p in pods if is_running(p)}

    def is_running(pod):
        return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]

    apply_crd(first_release)
    release(first_release.root / "chart")
    old = start(first_release)
    assert "gangline_forecast_gangs" not in old.fetch("/metrics")
    fake = {"gangline.dev/fake": "true"}
    cluster.create(node("a", labels=fake), node("b", labels=fake), team := queue("team"))
    cluster.create(job("runs", 2, 8, queue="team"))
    before = eventually(lambda: len(found := running()) == 2 and found)
    for name in ("waits", "also-waits"):
        time.sleep(1)  # Ages, which decide the line, are in whole seconds.
        cluster.create(job(name, 2, 8, queue="team"))
    cluster.await_status(team, waitingJobs=2)

    release(CHART, "--reuse-values")
    apply_crd(CURRENT)
    old.process.terminate()
    old.process.wait()
    new = start(CURRENT)
    eventually(lambda: "gangline_forecast_gangs 2.0" in new.fetch("/metrics"), pause=0.5)
    assert running() == before

    cluster.each(cluster.finish, before.values())
    after = eventually(lambda: len(found := running()) == 2 and found != before and found)
    assert [name.split("-")[0] for name in after.values()] == ["waits"] * 2
    cluster.patch(team, {"spec": {"order": "Learned"}})
    assert "forbidden" not in new.log.read_text()


def test_its_account_makes_only_dry_runs_elsewhere_and_its_lease_has_a_flow(
    cluster, release, tmp_path
):
    release(forbidBypass={"enabled": True})
    send = sender(own_kubeconfig(cluster, tmp_path))
    elsewhere = "/api/v1/namespaces/default/pods"
    nameless = pod("") | {"metadata": {"generateName": "real-"}}
    eventually(lambda: b"only in its own namespace" in send("POST", elsewhere, nameless).data)
    cluster.call("DELETE", elsewhere)  # Those that were made before the policy took effect.
    assert send("POST", f"{elsewhere}?dryRun=All", pod("p", 1)).status == 201
    placeholder = pod("placeholder", 8, schedulerName="gangline-placeholder")
    eventually(lambda: send("POST", f"{elsewhere}?dryRun=All", placeholder).status == 422)
    assert send("POST", cluster.path(placeholder), placeholder).status == 201
    first = pod("first", priorityClassName="gangline")
    eventually(lambda: b"own pods" in send("POST", f"{elsewhere}?dryRun=All", first).data)
    assert send("POST", f"{cluster.path(first)}?dryRun=All", first).status == 201

    flow = cluster.call("GET", "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/gangline-lease")
    lease = f"/apis/coordination.k8s.io/v1/namespaces/{cluster.namespace}/leases/gangline-leader"

    def is_in_flow(path):
        found = send("GET", path).headers["X-Kubernetes-PF-FlowSchema-UID"]
        return found == flow["metadata"]["uid"]

    eventually(lambda: is_in_flow(lease))
    assert not is_in_flow(cluster.address(placeholder))


def test_the_usual_values_reach_a_pod_that_is_restricted(cluster, release):
    spread = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule"}
    zone = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zone]}}
    values = {
        "env": [{"name": "NO_PROXY", "value": ".svc"}],
        "envFrom": [{"configMapRef": {"name": "proxy"}}],
        "affinity": {"nodeAffinity": required},
        "dnsConfig": {"searches": ["corp.test"]},
    }
    template = release(
        **values,
        topologySpreadConstraints=[spread],
        podLabels={"team": "ml", "app.kubernetes.io/name": "ignored"},
        podAnnotations={"note": "a: b"},
        extraVolumes=[{"name": "more", "emptyDir": {}}],
        extraVolumeMounts=[{"name": "more", "mountPath": "/more"}],
        securityContext={"readOnlyRootFilesystem": False},
        ingress={"enabled": True, "host": "gangline.test", "className": "a", "tlsSecret": "b"},
    )
    meta, spec = template["metadata"], template["spec"]
    assert (meta["labels"]["team"], meta["annotations"]["note"]) == ("ml", "a: b")
    assert meta["labels"]["app.kubernetes.io/name"] == "gangline"
    for each in (*spec["initContainers"], *spec["containers"]):
        assert (spec | each).items() >= values.items()
        assert {"name": "more", "mountPath": "/more"} in each["volumeMounts"]
        assert not each["securityContext"]["readOnlyRootFilesystem"]
    selected = spec["topologySpreadConstraints"][0]["labelSelector"]["matchLabels"]
    assert selected and selected.items() <= meta["labels"].items()
    (rule,) = cluster.list("ingresses", "apis/networking.k8s.io/v1")["gangline"]["spec"]["rules"]
    paths = {each["path"]: each["pathType"] for each in rule["http"]["paths"]}
    assert paths == {"/": "Exact", "/api": "Prefix", "/static": "Prefix"}

    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    cluster.patch(resource("v1", "Namespace", cluster.namespace), restricted)
    eventually(lambda: not cluster.admits(pod("lax")))
    # The API server reloads policies every second, and until then may keep the chart's
    # PriorityClass for the namespace of an earlier test's release.
    eventually(lambda: cluster.admits(pod("own") | {"spec": spec}))
    assert release(hostNetwork=True)["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_forbidding_bypass_lets_in_nvidia_s_pods_and_those_of_daemon_sets(
    cluster, shared, token, tmp_path
):
    case = shared / "cases" / "real-clusters" / "forbid-bypass-infrastructure.yaml"
    objects = list(yaml.safe_load_all(case.read_text()))
    pods = [each for each in objects if each["kind"] == "Pod"]
    for each in pods:
        cluster.add_namespace(each["metadata"]["namespace"])
    policies = rendered(forbidBypass={"enabled": True})
    cluster.create(*(each for each in policies if each["kind"].startswith("Validating")))
    for each in pods:
        eventually(partial(is_refused, cluster, each | {"metadata": {"name": "here"}}))
        assert cluster.admits(each)

    labels = {"app": "plugin"}
    plugin = container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}])
    template = {"metadata": {"labels": labels}, "spec": {"containers": [plugin]}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    cluster.create(node("n"), resource("apps/v1", "DaemonSet", "plugin", spec=spec))
    (made,) = eventually(lambda: cluster.list("pods")).values()
    claiming = pod("claiming", containers=[plugin])
    claiming["metadata"]["ownerReferences"] = made["metadata"]["ownerReferences"]
    maker = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["create"]}]
    cluster.grant(resource("rbac.authorization.k8s.io/v1", "Role", "maker", rules=maker))
    send = sender(kubeconfig_as(cluster, tmp_path / "config", {"token": token}))
    dry_run = f"{cluster.path(claiming)}?dryRun=All"
    eventually(lambda: b"ask for GPUs as a resource" in send("POST", dry_run, claiming).data)
    cluster.each(cluster.delete, cluster.made)
    eventually(lambda: cluster.admits(pod("p", containers=[plugin])))


def is_refused(cluster, manifest):
    return not cluster.admits(manifest)
