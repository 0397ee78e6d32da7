"""Writes all that cluster.sh needs into a folder: programs, credentials, settings and images.

No registry is at hand, so the images are skeletons. containerd mounts this machine's programs into
every container, read-only.
"""

import io
import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import tarfile
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from gangline.kube.certificates import Authority, key_bytes, new_key
from gangline.sandbox.binaries import cache_folder, find_binaries
from tests.support.tools import HELM, installed

ROOT = Path(__file__).parents[2]
BRIDGE, API_SERVICE = "10.77.0.1", "10.96.0.1"
DEBIAN = ("containerd", "runc", "containernetworking-plugins", "busybox-static")
JOBS = ("python 3.11.*", "pytorch-cpu 2.*", "numpy", "openmpi 5.*", "mpi4py", "openssh")
RAY = ("python 3.11.*", "ray-default 2.*", "wget")
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/usr/sbin"
ACCOUNTS = "root:x:0:0::/root:/bin/sh\nsshd:x:100:100::/var/empty:/bin/false\n"


def debian_programs():
    folder = cache_folder() / "e2e-debian"
    if not (folder / "installed").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        subprocess.run(["apt-get", "download", "-qq", *DEBIAN], cwd=folder, check=True)
        for package in folder.glob("*.deb"):  # Unpacked, and not installed: no service starts.
            subprocess.run(["dpkg", "-x", package, folder], check=True)
        (folder / "installed").touch()
    return folder


def credentials():
    authority, token = Authority("e2e"), secrets.token_hex()
    server, admin = authority.server(BRIDGE, API_SERVICE), authority.administrator()
    user = {"client-certificate-data": admin.certificate, "client-key-data": admin.key}
    user = {name: b64encode(value).decode() for name, value in user.items()} | {"token": token}
    trusted = b64encode(authority.certificate).decode()
    cluster = {"server": f"https://{BRIDGE}:443", "certificate-authority-data": trusted}
    kubeconfig = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "e2e",
        "clusters": [{"name": "e2e", "cluster": cluster}],
        "users": [{"name": "e2e", "user": user}],
        "contexts": [{"name": "e2e", "context": {"cluster": "e2e", "user": "e2e"}}],
    }
    return {
        "ca.crt": authority.certificate,
        "server.crt": server.certificate,
        "server.key": server.key,
        "tokens.key": key_bytes(new_key()),
        "tokens.csv": f"{token},admin,admin,system:masters\n",
        "kubeconfig": kubeconfig,
    }


def node_settings(run, debian, mounted):
    spec = json.loads(subprocess.check_output([debian / "usr/bin/ctr", "oci", "spec"]))
    spec["process"].pop("rlimits")
    options = {"type": "bind", "options": ["rbind", "ro"]}
    spec["mounts"] = [each for each in spec["mounts"] if each["destination"] != "/run"]
    spec["mounts"] += [{"source": str(p), "destination": str(p)} | options for p in mounted]
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        # Only the cluster's own network reaches it.
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        "failSwapOn": False,
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "resolvConf": "",
        "clusterDNS": [BRIDGE],
        "clusterDomain": "cluster.local",
        "nodeStatusUpdateFrequency": "2s",
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
    }
    # The handler `nvidia` is runc too, with a mount by which a container can tell.
    mark = {"source": str(run / "kubelet.json"), "destination": "/under-nvidia"} | options
    marked = spec | {"mounts": [*spec["mounts"], mark]}
    files = {"container.json": spec, "nvidia.json": marked, "kubelet.json": kubelet}
    for number in (1, 2):
        addresses = {"type": "host-local", "subnet": f"10.78.{number}.0/24"}
        bridge = {"type": "bridge", "isDefaultGateway": True, "ipam": addresses}
        files[f"n{number}/cni/net.conflist"] = {
            "cniVersion": "0.4.0",
            "name": "pods",
            "plugins": [bridge],
        }
        files[f"n{number}/containerd.toml"] = f"""version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{debian}/usr/lib/cni", conf_dir = "{run}/n{number}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{run}/container.json"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.nvidia]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{run}/nvidia.json"
"""
    return files


def archive(entries):
    """An entry is bytes for a file, a Path for a link, or a mode for a folder."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, entry in entries.items():
            info = tarfile.TarInfo(name)
            if isinstance(entry, bytes):
                info.size, info.mode = len(entry), 0o755
            elif isinstance(entry, Path):
                info.type, info.linkname = tarfile.SYMTYPE, str(entry)
            else:
                info.type, info.mode = tarfile.DIRTYPE, entry
            tar.addfile(info, io.BytesIO(entry) if isinstance(entry, bytes) else None)
    return buffer.getvalue()


def image(name, entries, **config):
    layer = archive(entries)
    layers = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer).hexdigest()}"]}
    description = {"architecture": "amd64", "os": "linux", "config": config, "rootfs": layers}
    manifest = [
        {"Config": "config.json", "RepoTags": [f"localhost/{name}:1"], "Layers": ["layer.tar"]}
    ]
    texts = {"config.json": description, "manifest.json": manifest}
    return archive(
        {"layer.tar": layer} | {n: json.dumps(text).encode() for n, text in texts.items()}
    )


def images(debian, environments):
    skeleton = {name: Path("usr", name) for name in ("bin", "sbin", "lib", "lib64")}
    skeleton |= dict.fromkeys(("etc", "root", "var", "var/empty"), 0o755) | {"tmp": 0o1777}
    skeleton |= {"etc/passwd": ACCOUNTS.encode(), "etc/group": b"root:x:0:\nsshd:x:100:\n"}
    busybox = {"busybox": (debian / "bin/busybox").read_bytes()}
    command = str(Path(sys.executable).with_name("gangline"))
    made = {
        "pause": image("pause", busybox, Entrypoint=["/busybox", "sleep", "99999999"]),
        # As the Dockerfile has it.
        "gangline": image(
            "gangline",
            skeleton,
            Entrypoint=[command],
            User="65532:65532",
            Env=[f"PATH={SYSTEM_PATH}"],
        ),
    }
    for name, prefix in environments.items():
        path = f"PATH={prefix}/bin:{SYSTEM_PATH}"
        profile = {"etc/profile": f"export {path}\n".encode()}
        made[name] = image(name, skeleton | profile, Env=[path])
    return {f"images/{name}.tar": data for name, data in made.items()}


def main(run):
    debian, environments = debian_programs(), {"jobs": installed(*JOBS)}
    if os.environ.get("GANGLINE_OPERATORS_DIR"):
        environments["ray"] = installed(*RAY)
    system = (Path("/usr", name) for name in ("bin", "sbin", "lib", "lib64", "share"))
    own = {ROOT / "src", Path(sys.prefix), Path(sys.base_prefix)} - {Path("/usr")}
    mounted = [
        *filter(Path.exists, (*system, Path("/etc/alternatives"))),
        *own,
        *environments.values(),
    ]
    programs = (find_binaries(), installed(HELM) / "bin", installed("coredns") / "bin")
    path = ":".join(map(str, (*programs, debian / "usr/bin", debian / "usr/sbin")))
    files = credentials() | node_settings(run, debian, mounted) | images(debian, environments)
    files["path"] = f"PATH={shlex.quote(path)}:$PATH:/usr/sbin:/sbin\n"
    files["Corefile"] = f""".:53 {{
    bind {BRIDGE}
    kubernetes cluster.local {{
        kubeconfig {run}/kubeconfig e2e
        ttl 1
    }}
}}
"""
    for name, content in files.items():
        data = json.dumps(content) if isinstance(content, dict) else content
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_bytes(data.encode() if isinstance(data, str) else data)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
