"""etcd, kube-apiserver and kube-controller-manager: their credentials and their flags."""

import asyncio
import secrets
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path

import yaml

from gangline.dialects.core.objects import Json
from gangline.inputs.platforms import Platform
from gangline.kube.addresses import LOOPBACK
from gangline.kube.certificates import Authority, Pair, key_bytes, new_key
from gangline.kube.client import ApiError, Client
from gangline.sandbox.children import Children, reserve_port
from gangline.sandbox.folder import Folder, write_private

_NAME = "gangline-sandbox"

# Sockets in the private working directory: with a TCP port, any local user could read etcd.
_ETCD = "unix://etcd.sock:0"
_ETCD_PEER = "unix://peer.sock:0"

# Node lifecycle is left out, so that fake nodes stay Ready with no heartbeat.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "endpoints",
    "endpointslice",
    "ephemeral-volume",
    "garbage-collector",
    "job",
    "namespace",
    "persistentvolume-binder",
    "persistentvolume-protection",
    "persistentvolumeclaim-protection",
    "pod-garbage-collector",
    "replicaset",
    "replicationcontroller",
    "resourceclaim",
    "resourcequota",
    "root-ca-certificate-publisher",
    "serviceaccount",
    "statefulset",
    "ttl-after-finished",
)


def write_credentials(folder: Folder) -> tuple[str, int]:
    """Write the certificates, keys and kubeconfig, and return the API server's URL and port."""
    authority = Authority(_NAME)
    port = reserve_port()
    server, admin = authority.server(LOOPBACK, "localhost"), authority.administrator()
    token = secrets.token_urlsafe()  # A certificate cannot be shown to `serve`.
    files = {
        "ca.crt": authority.certificate,
        "server.crt": server.certificate,
        "server.key": server.key,
        "admin.crt": admin.certificate,
        "admin.key": admin.key,
        "tokens.key": key_bytes(new_key()),
        "tokens.csv": f"{token},admin,admin,system:masters\n".encode(),
    }
    for name, content in files.items():
        write_private(folder.state / name, content)
    url = f"https://{LOOPBACK}:{port}"
    config = _kubeconfig(url, authority.certificate, admin, token)
    write_private(folder.kubeconfig, yaml.safe_dump(config).encode())
    return url, port


def write_admission(folder: Folder, like: Platform) -> list[str]:
    """Write the settings for a platform's admission, and return the API server's flags for it."""
    flags = [f"--enable-admission-plugins={','.join(like.plugins)}"] if like.plugins else []
    if not like.pod_security:
        return flags
    security = {
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": dict(like.pod_security),
        "exemptions": {"namespaces": ["default", "kube-public", "kube-system"]},
    }
    config = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "AdmissionConfiguration",
        "plugins": [{"name": "PodSecurity", "configuration": security}],
    }
    write_private(folder.state / "admission.yaml", yaml.safe_dump(config).encode())
    return [*flags, "--admission-control-config-file=admission.yaml"]


async def start_api_server(
    children: Children, bin_dir: Path, port: int, client: Client, flags: Sequence[str] = ()
) -> None:
    children.start("etcd", _etcd(bin_dir))
    await asyncio.sleep(0.2)  # The API server would back off for a second from a missing socket.
    children.start("kube-apiserver", [*_api_server(bin_dir, port), *flags])
    await until_served(client, "/readyz")


async def start_controllers(
    children: Children, bin_dir: Path, folder: Folder, client: Client
) -> None:
    children.start("kube-controller-manager", _controller_manager(bin_dir, folder))
    # No pod is accepted until the controllers have made the default service account.
    await until_served(client, "/api/v1/namespaces/default/serviceaccounts/default")


async def until_served(client: Client, path: str) -> None:
    while True:
        try:
            await client.get(path)
            return
        except ApiError:
            await asyncio.sleep(0.1)


def _kubeconfig(server: str, authority: bytes, user: Pair, token: str) -> Json:
    cluster = {"server": server, "certificate-authority-data": b64encode(authority).decode()}
    identity = {
        "client-certificate-data": b64encode(user.certificate).decode(),
        "client-key-data": b64encode(user.key).decode(),
        "token": token,
    }
    context = {"cluster": _NAME, "user": _NAME, "namespace": "default"}  # TorchX needs a namespace.
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": _NAME,
        "clusters": [{"name": _NAME, "cluster": cluster}],
        "users": [{"name": _NAME, "user": identity}],
        "contexts": [{"name": _NAME, "context": context}],
    }


def _etcd(bin_dir: Path) -> list[str | Path]:
    return [
        bin_dir / "etcd",
        "--data-dir=etcd",
        f"--listen-client-urls={_ETCD}",
        f"--advertise-client-urls={_ETCD}",
        f"--listen-peer-urls={_ETCD_PEER}",
        f"--initial-advertise-peer-urls={_ETCD_PEER}",
        f"--initial-cluster=default={_ETCD_PEER}",
        f"--quota-backend-bytes={8 * 2**30}",
        "--unsafe-no-fsync",
    ]


def _api_server(bin_dir: Path, port: int) -> list[str | Path]:
    return [
        bin_dir / "kube-apiserver",
        f"--etcd-servers={_ETCD}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={port}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--client-ca-file=ca.crt",
        "--token-auth-file=tokens.csv",
        "--anonymous-auth=false",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=tokens.key",
        "--service-account-signing-key-file=tokens.key",
        "--kubelet-certificate-authority=ca.crt",
        "--kubelet-client-certificate=admin.crt",
        "--kubelet-client-key=admin.key",
        "--kubelet-preferred-address-types=InternalIP",
        "--allow-privileged=true",
        # Only the node lifecycle controller would lift the taint that this one adds.
        "--disable-admission-plugins=TaintNodesByCondition",
        # Streaming lists need watch progress reports, which an etcd before 3.4.31 lacks.
        "--feature-gates=WatchList=false",
    ]


def _controller_manager(bin_dir: Path, folder: Folder) -> list[str | Path]:
    return [
        bin_dir / "kube-controller-manager",
        f"--kubeconfig={folder.kubeconfig}",
        f"--controllers={','.join(f'{name}-controller' for name in _CONTROLLERS)}",
        "--secure-port=0",
        "--leader-elect=false",
        "--root-ca-file=ca.crt",
        "--flex-volume-plugin-dir=volume-plugins",
        "--pvclaimbinder-sync-period=2s",
        # At the default rate a Job gets 20 pods a second.
        "--kube-api-qps=2000",
        "--kube-api-burst=4000",
    ]
