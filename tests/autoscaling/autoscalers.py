"""Three autoscalers, each with a pool of H100s and a pool of L4s that start at zero nodes."""

import json
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from gangline.sandbox.children import reserve_port
from tests.support.commands import eventually
from tests.support.manifests import GPU, node, resource

PROGRAMS = Path(os.environ.get("GANGLINE_OPERATORS_DIR", "/nowhere"))
MODEL = "cloud.google.com/gke-accelerator"
POOLS = {"h100": "nvidia-h100-80gb", "l4": "nvidia-l4"}
MOST_NODES = 6


def _labels(pool):
    return {"pool": pool, MODEL: POOLS[pool], "gangline.dev/fake": "true"}


def _install(cluster, pattern):
    """The program's own CRDs, which are supplied in `crds/` beside it."""
    paths = sorted(PROGRAMS.glob(f"crds/{pattern}.yaml"))
    assert paths, f"{PROGRAMS}/crds has no {pattern}.yaml"
    for path in paths:
        crd = yaml.load(path.read_text(), yaml.CSafeLoader)
        cluster.create(crd)
        eventually(lambda crd=crd: "Established" in str(cluster.get(crd)["status"]))


@contextmanager
def _running(cluster, name, *flags, **variables):
    environment = {"KUBECONFIG": str(cluster.folder.kubeconfig), **variables}
    with (cluster.folder.path.parent / f"{name}.log").open("wb") as log, ExitStack() as stack:
        command = [PROGRAMS / name, *flags]
        process = stack.enter_context(
            subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        )
        stack.callback(process.kill)
        yield


def cluster_autoscaler(cluster, *more_flags):
    templates = [node(pool, labels=_labels(pool)) for pool in POOLS]
    for each in templates:
        size = {"cluster-autoscaler.kwok.nodegroup/max-count": str(MOST_NODES)}
        each["metadata"]["annotations"] = size
        each["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    config = {
        "apiVersion": "v1alpha1",
        "readNodesFrom": "configmap",
        "nodegroups": {"fromNodeLabelKey": "pool"},
        "nodes": {"skipTaint": True},
        "configmap": {"name": "kwok-provider-templates"},
    }
    listing = {"apiVersion": "v1", "kind": "List", "items": templates}
    for name, content in (("config", config), ("templates", listing)):
        data = {name: json.dumps(content)}
        cluster.create(resource("v1", "ConfigMap", f"kwok-provider-{name}", data=data))
    return _running(
        cluster,
        "cluster-autoscaler",
        "--cloud-provider=kwok",
        f"--kubeconfig={cluster.folder.kubeconfig}",
        f"--address=127.0.0.1:{reserve_port()}",
        "--leader-elect=false",
        "--scan-interval=1s",
        "--scale-down-delay-after-add=3s",
        "--scale-down-unneeded-time=3s",
        "--unremovable-node-recheck-timeout=1s",
        "--node-delete-delay-after-taint=0s",
        "--v=3",
        *more_flags,
        KWOK_PROVIDER_MODE="local",
        POD_NAMESPACE=cluster.namespace,
    )


def cluster_autoscaler_with_requests(cluster):
    _install(cluster, "autoscaling.x-k8s.io_provisioningrequests")
    return cluster_autoscaler(cluster, "--enable-provisioning-requests")


def karpenter(cluster):
    _install(cluster, "karpenter.*")
    offering = {"karpenter.sh/capacity-type": "on-demand", "topology.kubernetes.io/zone": "a"}
    requirements = [{"key": k, "operator": "In", "values": [v]} for k, v in offering.items()]
    machine = {
        "name": "gpu-8x",
        "architecture": "amd64",
        "operatingSystems": ["linux"],
        "resources": {"cpu": "64", "memory": "512Gi", "pods": "110", GPU: "8"},
        "offerings": [{"Price": 1, "Available": True, "Requirements": requirements}],
    }
    (machines := cluster.folder.state / "machines.json").write_text(json.dumps([machine]))
    node_class = resource("karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", "default", spec={})
    cluster.call("POST", "/apis/karpenter.kwok.sh/v1alpha1/kwoknodeclasses", node_class)
    reference = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
    for pool in POOLS:
        spec = {
            "template": {
                "metadata": {"labels": _labels(pool)},
                "spec": {"nodeClassRef": reference, "requirements": requirements},
            },
            "limits": {GPU: 8 * MOST_NODES},
            "disruption": {
                "consolidationPolicy": "WhenEmpty",
                "consolidateAfter": "3s",
                "budgets": [{"nodes": "100%"}],
            },
        }
        manifest = resource("karpenter.sh/v1", "NodePool", pool, spec=spec)
        cluster.call("POST", "/apis/karpenter.sh/v1/nodepools", manifest)
    return _running(
        cluster,
        "karpenter-kwok",
        "--disable-leader-election",
        f"--metrics-port={reserve_port()}",
        f"--health-probe-port={reserve_port()}",
        f"--instance-types-file-path={machines}",
    )
