"""A plain, blocking client for a sandbox's real API server, and schedulers to run against it."""

import json
import os
import re
import signal
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http.client import HTTPException

import urllib3
import yaml

from gangline.kube.credentials import Login
from gangline.live.persist.stories import SHARDS
from gangline.sandbox.children import reserve_port
from tests.support.commands import GANGLINE, eventually
from tests.support.manifests import pod

WEBHOOK = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gangline"
_CLUSTER_WIDE = re.compile(
    "Node|Namespace|Queue|PersistentVolume$|.*Class|Cluster|Custom|Validating|ResourceFlavor|Cohort"
    "|ResourceSlice|Mutating|CSINode|AdmissionCheck|ProvisioningRequestConfig|Topology"
)


class Cluster:
    def __init__(self, folder, namespace="default"):
        self.folder, self.namespace = folder, namespace
        self.made = []
        credentials = Login(folder.kubeconfig).load()
        self.server = credentials.server
        self._http = urllib3.PoolManager(ssl_context=credentials.tls, maxsize=8, timeout=30)

    def call(self, method, path, body=None, content_type="application/json", allow=()):
        headers = {"Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        response = self._http.request(method, self.server + path, body=data, headers=headers)
        assert response.status < 300 or response.status in allow, response.data
        return response.json() if response.status < 300 else None

    def path(self, manifest):
        version, kind = manifest["apiVersion"], manifest["kind"]
        plural = re.sub("ys$", "ies", re.sub("sss$", "sses", f"{kind.lower()}s"))
        namespace = manifest["metadata"].get("namespace", self.namespace)
        scope = "" if _CLUSTER_WIDE.match(kind) else f"/namespaces/{namespace}"
        return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}"

    def address(self, manifest):
        return f"{self.path(manifest)}/{manifest['metadata']['name']}"

    def create(self, *manifests):
        for manifest in manifests:
            self.call("POST", self.path(manifest), manifest)
            self.made.append(manifest)
            if manifest["kind"] == "PriorityClass":  # Admission hears of it by a watch.
                user = pod("probe", priorityClassName=manifest["metadata"]["name"])
                eventually(partial(self.admits, user))

    def admits(self, manifest):
        return self.call("POST", f"{self.path(manifest)}?dryRun=All", manifest, allow=(403, 422))

    def each(self, action, items):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(action, items))

    def get(self, manifest):
        return self.call("GET", self.address(manifest), allow=[404])

    def patch(self, manifest, change, part=""):
        self.call("PATCH", self.address(manifest) + part, change, "application/merge-patch+json")

    def delete(self, manifest, grace=0):
        self.call("DELETE", self.address(manifest), {"gracePeriodSeconds": grace}, allow=[404])

    def add_namespace(self, name, labels=None):
        meta = {"name": name, "labels": labels}
        self.call("POST", "/api/v1/namespaces", {"metadata": meta})
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        eventually(lambda: self.call("GET", account, allow=[404]))

    def list(self, plural, api="api/v1"):
        items = self.call("GET", f"/{api}/namespaces/{self.namespace}/{plural}")["items"]
        return {item["metadata"]["name"]: item for item in items}

    def annotate(self, pod, key, value):
        notes = {"metadata": {"annotations": {f"gangline.dev/{key}": value}}}
        self.patch({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod}}, notes)

    def finish(self, pod):
        self.annotate(pod, "fake-duration", "0s")

    def bound(self):
        return {
            name: node
            for name, pod in self.list("pods").items()
            if (node := pod["spec"].get("nodeName")) and not _is_all_but_gone(pod)
        }

    def await_bound(self, *names):
        eventually(lambda: self.bound().keys() >= set(names))
        assert sorted(bound := self.bound()) == sorted(names), bound

    def await_message(self, name, words):
        """Returns the pod's PodScheduled condition, once it says these words."""
        return eventually(
            lambda: (
                words in (found := scheduled(self.list("pods")[name])).get("message", "") and found
            )
        )

    def await_status(self, manifest, **wanted):
        def status():
            shown = self.get(manifest).get("status", {})
            return shown.items() >= wanted.items() and shown

        return eventually(status)

    def grant(self, role):
        """To the namespace's own service account."""
        account = {"kind": "ServiceAccount", "name": "default", "namespace": self.namespace}
        reference = {"kind": role["kind"], "name": role["metadata"]["name"]}
        binding = role | {"kind": f"{role['kind']}Binding", "subjects": [account]}
        del binding["rules"]
        self.create(role, binding | {"roleRef": reference})

    def token(self):
        """Of the namespace's own service account."""
        path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts/default/token"
        return self.call("POST", path, {"spec": {}})["status"]["token"]

    def events(self, kind, name):
        return [
            (event["reason"], event["message"])
            for event in self.list("events").values()
            if (event["involvedObject"]["kind"], event["involvedObject"]["name"]) == (kind, name)
        ]

    def discovery(self):
        """Every API group with its kinds, as Go's clients ask for them."""
        wanted = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
        return self._http.request("GET", f"{self.server}/apis", headers=wanted).json()["items"]

    def changes(self, kind, since):
        path = kind.path(self.namespace * kind.namespaced)
        query = f"?watch=true&timeoutSeconds=1&resourceVersion={since}"
        lines = self._http.request("GET", self.server + path + query).data.splitlines()
        # A kind that is not yet in use answers with an error.
        return [each for each in map(json.loads, lines) if each["type"] != "ERROR"]

    def restart_api_server(self):
        """Kill it. The sandbox starts another, whose watch cache knows no earlier version."""

        def is_ready():
            with suppress(urllib3.exceptions.HTTPError):
                return self._http.request("GET", f"{self.server}/readyz").status == 200

        self.restart("kube-apiserver")
        eventually(is_ready)

    def restart(self, name):
        old = self.folder.load().processes[name]
        os.kill(old.pid, signal.SIGKILL)
        eventually(lambda: self.folder.load().processes[name] != old)

    def clean(self):
        self.call("DELETE", f"/apis/batch/v1/namespaces/{self.namespace}/jobs")
        pods = f"/api/v1/namespaces/{self.namespace}/pods?gracePeriodSeconds=0"
        self.each(self.delete, self.made)
        self.call("DELETE", pods)
        self.call("DELETE", "/api/v1/namespaces/kube-system/configmaps/gangline-state", allow=[404])
        stories = "/api/v1/namespaces/kube-system/configmaps/gangline-stories-{}".format
        self.each(lambda n: self.call("DELETE", stories(n), allow=[404]), range(SHARDS.size))
        for path in (WEBHOOK, WEBHOOK.replace("mutating", "validating")):
            self.call("DELETE", path, allow=[404])
        self.call("DELETE", "/api/v1/namespaces/kube-system/pods?gracePeriodSeconds=0")


def _is_all_but_gone(pod):
    """A deleted pod frees its room when it ends, and is listed for a moment longer."""
    has_ended = pod["status"].get("phase") in ("Succeeded", "Failed")
    return has_ended and "deletionTimestamp" in pod["metadata"]


def kubeconfig_as(cluster, path, user):
    config = yaml.safe_load(cluster.folder.kubeconfig.read_text())
    config["users"][0]["user"] = user
    config["contexts"][0]["context"]["namespace"] = cluster.namespace
    path.write_text(yaml.safe_dump(config))
    return path


def scheduled(pod):
    conditions = pod["status"].get("conditions", ())
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


class Serve:
    """A `gangline serve` process."""

    def __init__(self, kubeconfig, log, *flags, address=None):
        self.address, self.log = address or f"127.0.0.1:{reserve_port()}", log
        command = [*GANGLINE, "serve", f"--kubeconfig={kubeconfig}", f"--listen={self.address}"]
        with log.open("wb") as output:
            self.process = subprocess.Popen([*command, *flags], stderr=output)

    def fetch(self, path):
        assert self.process.poll() is None, self.log.read_text()
        return self._get(path)

    def _get(self, path):
        with (
            suppress(OSError, HTTPException),
            urllib.request.urlopen(f"http://{self.address}{path}") as response,
        ):
            return response.read().decode()

    def is_leader(self):
        return self.process.poll() is None and "\ngangline_leader 1.0" in (
            self._get("/metrics") or ""
        )

    def kill(self):
        self.process.kill()
        self.process.wait()
