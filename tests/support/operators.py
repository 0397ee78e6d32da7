"""Real operators beside a sandbox, with their own CRDs and webhooks."""

import json
import os
import signal
import socket
import subprocess
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import yaml

from gangline.kube.certificates import Authority
from gangline.sandbox import crds
from gangline.sandbox.children import reserve_port
from tests.support.cluster import kubeconfig_as
from tests.support.commands import eventually
from tests.support.manifests import resource

FOLDER = os.environ.get("GANGLINE_OPERATORS_DIR")

# Not every operator can be told of another place.
_CERTIFICATES = Path("/tmp/k8s-webhook-server/serving-certs")
# Each project's kustomization shows its webhooks for pods only those with this label.
_POD_LABELS = {
    "jobset": "jobset.sigs.k8s.io/jobset-name",
    "lws": "leaderworkerset.sigs.k8s.io/name",
    "spark-operator": "sparkoperator.k8s.io/launched-by-spark-operator",
}
_CONFIGS = {
    "jobset": ("config.jobset.x-k8s.io", "internalCertManagement"),
    "lws": ("config.lws.x-k8s.io", "internalCertManagement"),
    "trainer": ("config.trainer.kubeflow.org", "certManagement"),
}
_SPARK_PROGRAM = "import pyspark, time; pyspark.SparkContext(); time.sleep(3600)"


class Operators:
    def __init__(self, cluster, install, scratch):
        self._cluster, self._install, self._scratch = cluster, install, scratch
        self._started, self._drivers = [], {}
        self._authority = Authority("test")
        # Spark cannot read the sandbox's kind of client key.
        token = yaml.safe_load(cluster.folder.kubeconfig.read_text())["users"][0]["user"]["token"]
        server = urlsplit(cluster.server)
        self._environment = {
            "KUBECONFIG": str(kubeconfig_as(cluster, scratch / "kubeconfig", {"token": token})),
            "KUBERNETES_SERVICE_HOST": server.hostname,
            "KUBERNETES_SERVICE_PORT": str(server.port),
            "MY_POD_NAMESPACE": cluster.namespace,
            "NAMESPACE": cluster.namespace,
            "PATH": os.environ["PATH"],
            "SPARK_HOME": str(Path(FOLDER, "spark")),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        }

    def _run(self, name, *flags):
        with (self._scratch / f"{Path(name).name}-{len(self._started)}.log").open("wb") as log:
            process = subprocess.Popen(
                [Path(FOLDER, name), *flags],
                env=self._environment,
                cwd=self._scratch,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started.append(process)
        return process

    def stop(self):
        try:
            # Only its operator takes the finalizers off a job or a runtime.
            for made in reversed(self._cluster.made):
                if made["kind"] in ("AppWrapper", "TrainJob", "TrainingRuntime"):
                    self._cluster.delete(made)
                    eventually(lambda made=made: not self._cluster.get(made))
        finally:
            for process in self._started:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def _write_certificate(self):
        _CERTIFICATES.mkdir(parents=True, exist_ok=True)
        pair = self._authority.server(f"webhook.{self._cluster.namespace}.svc")
        for name, content in zip(("tls.crt", "tls.key"), pair, strict=True):
            (_CERTIFICATES / name).write_bytes(content)

    def deploy_mpi(self, *flags):
        self._install("mpi-operator/kubeflow.org_mpijobs.yaml")
        namespace = self._cluster.namespace
        self._run("mpi-operator", f"--lock-namespace={namespace}", "--kube-api-qps=99", *flags)

    def deploy_pytorch(self, *flags):
        self._install("trainer/kubeflow.org_pytorchjobs.yaml")
        # It starts only once its own webhook has a certificate, at a path that cannot be changed.
        self._write_certificate()
        self._cluster.create(resource("v1", "Secret", "training-operator-webhook-cert"))
        quiet = "--metrics-bind-address=0", "--health-probe-bind-address=0"
        self._run("training-operator", "--enable-scheme=pytorchjob", *quiet, *flags)

    def deploy_ray(self, *flags):
        for plural in ("rayclusters", "rayjobs", "rayservices"):
            self._install(f"kuberay/ray.io_{plural}.yaml")
        quiet = "--metrics-addr=0", "--health-probe-bind-address=0"
        self._run("kuberay-operator", "--enable-leader-election=false", *quiet, *flags)

    def deploy(self, name):
        """Install the operator's CRDs, start it, and have the API server call its webhooks."""
        paths = sorted(Path(FOLDER, "manifests", name).glob("*_*.yaml"))
        replaced = {crd["metadata"]["name"] for crd in crds.definitions()}
        for path in paths:
            group, plural = path.stem.split("_")
            if f"{plural}.{group}" in replaced:
                self._install(path)
            else:  # Gangline reads no such kind, so its CRD may stay for later tests.
                crd = yaml.load(path.read_text(), yaml.CSafeLoader)
                self._cluster.call("POST", self._cluster.path(crd), crd, allow=[409])
            eventually(partial(self._is_discovered, group, plural), seconds=20, pause=0.2)
        if name == "appwrapper":
            self._start_app_wrapper()
        elif name == "spark-operator":
            self._start_spark()
        else:
            self._start_configured(name)

    def run_spark_drivers(self):
        """No container runs, so each driver pod that runs gets a real driver here, in client mode.

        It has the properties and the executors' template that the pod would have mounted.
        """
        pods = self._cluster.list("pods").values()
        running = {
            pod["metadata"]["uid"]: pod
            for pod in pods
            if pod["metadata"]["labels"].get("spark-role") == "driver"
            and pod["status"]["phase"] == "Running"
            and "deletionTimestamp" not in pod["metadata"]
        }
        for uid in self._drivers.keys() - running.keys():
            self._drivers[uid].terminate()  # It then deletes its executors, as at its own end.
        for uid in running.keys() - self._drivers.keys():
            self._drivers[uid] = self._start_driver(running[uid])

    def _is_discovered(self, group, plural):
        """An operator exits if discovery, which lags behind a new CRD, lacks one of its kinds."""
        groups = self._cluster.discovery()
        versions = (
            v for each in groups if each["metadata"]["name"] == group for v in each["versions"]
        )
        return any(kind["resource"] == plural for each in versions for kind in each["resources"])

    def _start_driver(self, pod):
        folder = self._scratch / pod["metadata"]["uid"]
        names = {
            each["configMap"]["name"] for each in pod["spec"]["volumes"] if "configMap" in each
        }
        eventually(lambda: names <= self._cluster.list("configmaps").keys())  # They follow the pod.
        maps = self._cluster.list("configmaps")
        files = {key: text for name in names for key, text in maps[name]["data"].items()}
        folder.mkdir()
        for name, text in (files | {"app.py": _SPARK_PROGRAM}).items():
            (folder / name).write_text(text)
        settings = {
            "spark.kubernetes.submitInDriver": "false",
            "spark.kubernetes.executor.podTemplateFile": folder / "podspec-configmap-key",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.port": reserve_port(),
            "spark.driver.blockManager.port": reserve_port(),
            "spark.ui.enabled": "false",
        }
        return self._run(
            "spark/bin/spark-submit",
            "--deploy-mode=client",
            f"--properties-file={folder}/spark.properties",
            *(f"--conf={key}={value}" for key, value in settings.items()),
            folder / "app.py",
        )

    def _start_configured(self, name):
        group, certificates = _CONFIGS[name]
        port, path = reserve_port(), self._scratch / f"{name}.json"
        config = {
            "apiVersion": f"{group}/v1alpha1",
            "kind": "Configuration",
            "webhook": {"host": "127.0.0.1", "port": port},
            "metrics": {"bindAddress": "0"},
            "health": {"healthProbeBindAddress": "0"},
            "leaderElection": {"leaderElect": False},
            certificates: {"enable": False},
        }
        path.write_text(json.dumps(config))
        self._write_certificate()
        self._run(name, f"--config={path}")
        self._register(name, port, self._authority.certificate)

    def _start_spark(self):
        port, namespace = reserve_port(), self._cluster.namespace
        quiet = f"--namespaces={namespace}", "--health-probe-bind-address=0"
        self._run("spark-operator", "controller", "start", "--enable-batch-scheduler", *quiet)
        self._run(
            "spark-operator",
            "webhook",
            "start",
            f"--webhook-port={port}",
            f"--webhook-cert-dir={self._scratch}/spark",
            "--webhook-svc-name=webhook",
            f"--webhook-svc-namespace={namespace}",
            f"--webhook-secret-namespace={namespace}",
            *quiet,
        )
        secret = resource("v1", "Secret", "spark-operator-webhook-certs")
        made = eventually(lambda: (self._cluster.get(secret) or {}).get("data"))
        self._register("spark-operator", port, b64decode(made["ca-cert.pem"]))

    def _start_app_wrapper(self):
        quiet = {name: {"bindAddress": "0"} for name in ("metrics", "health")}
        config = {"webhooksEnabled": False, "controllerManager": quiet | {"leaderElection": False}}
        data = {"config.yaml": json.dumps(config)}
        self._cluster.create(resource("v1", "ConfigMap", "appwrapper-operator-config", data=data))
        self._run("appwrapper")

    def _register(self, name, port, authority):
        cluster = self._cluster
        eventually(lambda: _listens(port))
        loopback = {"type": "ExternalName", "externalName": "localhost"}
        if not cluster.get(service := resource("v1", "Service", "webhook", spec=loopback)):
            cluster.create(service)
        text = Path(FOLDER, "manifests", name, "manifests.yaml").read_text()
        for configuration in filter(None, yaml.safe_load_all(text)):
            for hook in configuration["webhooks"]:
                client = hook["clientConfig"]
                client["service"] |= {"name": "webhook", "namespace": cluster.namespace}
                client["service"]["port"] = port
                client["caBundle"] = b64encode(authority).decode()
                if hook["rules"][0]["resources"] == ["pods"]:
                    own = {"key": _POD_LABELS[name], "operator": "Exists"}
                    hook["objectSelector"] = {"matchExpressions": [own]}
            cluster.create(configuration | {"metadata": {"name": name}})


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
