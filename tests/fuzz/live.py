"""A real API server for the fuzzer. It has no controllers, which would make 2^31 pods if asked."""

import asyncio
import json
from contextlib import contextmanager
from functools import partial

import urllib3

from gangline.dialects.core.objects import NAMESPACE
from gangline.dialects.core.pod_objects import POD
from gangline.dialects.schedulers.volcano.group import Volcano
from gangline.dialects.schedulers.workload_api import PodGroupApi, WorkloadApi
from gangline.kube.client import Client
from gangline.kube.credentials import Login
from gangline.kube.nesting import shallow
from gangline.sandbox import control_plane, crds
from gangline.sandbox.children import Children
from gangline.sandbox.folder import Record
from tests.fuzz.damage import encoded
from tests.fuzz.fuzzer import ALL_KINDS, NAMESPACES, WORK
from tests.support.cluster import Cluster
from tests.support.commands import eventually
from tests.support.manifests import resource

BYSTANDERS = "bystanders"
# Kubernetes' own pod groups came after the sandbox's release, and are fuzzed only in process.
SERVED = set(ALL_KINDS) - {PodGroupApi.kind, WorkloadApi.kind}
_MERGE = "application/merge-patch+json"
_ADMISSION = "admissionregistration.k8s.io/v1"
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


@contextmanager
def api_server(folder, binaries):
    """Yields a `Cluster` with every CRD and the fuzzer's namespaces."""
    folder.create(record := Record(str(binaries)))
    children = Children(folder, record)

    async def start():
        _, port = control_plane.write_credentials(folder)
        async with Client(Login(folder.kubeconfig).load) as client, asyncio.timeout(300):
            await control_plane.start_api_server(children, binaries, port, client)

    try:
        asyncio.run(start())
        yield _furnished(Cluster(folder, BYSTANDERS))
    finally:
        children.stop()
        folder.remove()


def _furnished(cluster):
    cluster.create(*crds.definitions(), *_few_pods_of_a_task())
    for name in (*NAMESPACES, BYSTANDERS):
        cluster.call("POST", NAMESPACE.path(), {"metadata": {"name": name}})
    for name in (*WORK, BYSTANDERS, "default", "kube-system"):
        account = {"metadata": {"name": "default"}, "automountServiceAccountToken": False}
        cluster.call("POST", f"/api/v1/namespaces/{name}/serviceaccounts", account)
    for kind in SERVED:
        eventually(partial(cluster.call, "GET", kind.path(), allow=[404, 429]))
    return cluster


def _few_pods_of_a_task():
    """A policy that keeps a Volcano Job of 100,000 pods from filling the API server."""
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    is_early = "!object.metadata.?name.orValue('').matches('[0-9]{2}$|[a-z][0-9]+-[0-9]+$')"
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods"]}]},
        "matchConditions": [
            {"name": "volcano", "expression": "has(object.metadata.ownerReferences)"}
        ],
        "validations": [{"expression": is_early, "reason": "Forbidden"}],
    }
    enforce = {"policyName": "few", "validationActions": ["Deny"]}
    yield resource(_ADMISSION, "ValidatingAdmissionPolicy", "few", spec=spec)
    yield resource(_ADMISSION, "ValidatingAdmissionPolicyBinding", "few", spec=enforce)


class Live:
    """The fuzzer's `api`."""

    def __init__(self, cluster):
        self.webhook_failures = []
        self._server = cluster.server
        tls = Login(cluster.folder.kubeconfig).load().tls
        self._http = urllib3.PoolManager(ssl_context=tls, maxsize=8, timeout=120, retries=False)
        self._seen = set()

    def create(self, kind, manifest):
        meta = manifest["metadata"]
        made = self._call("POST", kind.path(meta["namespace"]), manifest)
        if made and "status" in manifest and _has_status_apart(kind):
            self.patch(kind, meta["namespace"], meta["name"], {"status": manifest["status"]})
        return made

    def patch(self, kind, namespace, name, patch):
        path, made = kind.path(namespace, name), None
        if "status" in patch and _has_status_apart(kind):
            made = self._call("PATCH", f"{path}/status", {"status": patch["status"]}, _MERGE)
            patch = {part: value for part, value in patch.items() if part != "status"}
        return (patch and self._call("PATCH", path, patch, _MERGE)) or made

    def delete(self, kind, namespace, name, grace):
        path = kind.path(namespace, name)
        options = {"gracePeriodSeconds": grace, "propagationPolicy": "Background"}
        left = self._call("DELETE", path, options)
        if grace == 0 and left and left.get("metadata", {}).get("finalizers"):
            self._call("PATCH", path, {"metadata": {"finalizers": None}}, _MERGE)
        if kind is NAMESPACE and left:
            self._call("PUT", f"{path}/finalize", {"metadata": {"name": name}, "spec": {}})

    def bound_pods(self):
        """The pods that were bound, or began to leave, since the last call."""
        metas = self._list(f"{POD.path()}?fieldSelector=spec.nodeName!=")
        now = {
            (meta["namespace"], meta["name"], "deletionTimestamp" in meta, meta["uid"])
            for meta in metas
            if meta["namespace"] in WORK
        }
        news, self._seen = now - self._seen, now
        return sorted(each[:3] for each in news)

    def collect_garbage(self):
        """Delete the pods and groups that `serve` has made for Volcano Jobs, ended or not."""
        for namespace in WORK:
            query = "?gracePeriodSeconds=0&labelSelector=volcano.sh/job-name"
            self._call("DELETE", POD.path(namespace) + query, None)
            for name in (meta["name"] for meta in self._list(Volcano.kind.path(namespace))):
                if len(name) > 36:  # It ends in its job's UID.
                    self.delete(Volcano.kind, namespace, name, 0)

    def _list(self, path):
        listed = self._call("GET", f"{path}{'&' if '?' in path else '?'}resourceVersion=0", None)
        return [each["metadata"] for each in (listed and listed["items"]) or ()]

    def _call(self, method, path, body, content_type="application/json"):
        """The metadata of the object or list that is answered, or None if there is a refusal."""
        accept = _ONLY_METADATA if method == "GET" else _ONLY_METADATA.replace("List", "")
        headers = {"Content-Type": content_type, "Accept": f"{accept},application/json"}
        data = None if body is None else encoded(body)
        try:
            response = self._http.request(method, self._server + path, body=data, headers=headers)
        except urllib3.exceptions.ProtocolError:  # Warnings can be too many for a header.
            return None
        # A time-out may be the machine's doing. The loop's CPU time tells whether it is `serve`'s.
        is_failure = b"failed calling webhook" in response.data and response.status >= 500
        if is_failure and b"deadline exceeded" not in response.data:
            self.webhook_failures.append(response.data[:500])
        return json.loads(shallow(response.data)) if response.status < 300 else None


def _has_status_apart(kind):
    return kind is not Volcano.kind
