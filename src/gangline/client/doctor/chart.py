"""Whether the chart's values fit the platform."""

import re
from collections.abc import AsyncIterator

from msgspec import field

from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Verdict, note, ok, problem
from gangline.client.doctor.hooks import ADMISSION
from gangline.client.doctor.release import installed
from gangline.dialects.core.constraints import label_selector
from gangline.dialects.core.objects import (
    NODE,
    Fields,
    LabelSelector,
    Named,
    Object,
    find_condition,
)
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.model.explanation import listed
from gangline.model.quantity import counted
from gangline.model.selectors import matches

_EVERYONE = "system:authenticated"
_NAMESPACE = "kubernetes.io/metadata.name"
_FLOW_SCHEMA = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/gangline-lease"
_NVIDIAS_DAEMONS = re.compile(
    "nvidia/.*(device-plugin|dra-driver|container-toolkit|dcgm|feature-discovery|mig-manager)"
)
# The operator's validator asks for GPUs in pods that belong to no DaemonSet.
_NVIDIAS_OPERATOR = re.compile("nvidia/.*gpu-operator")


class _RoleBinding(Fields):
    """A RoleBinding."""

    subjects: list[Named] | None = None


class _Constraints(Fields):
    """An admission policy's `spec.matchConstraints`."""

    namespace_selector: LabelSelector = field(default_factory=LabelSelector)


class _PolicySpec(Fields):
    """An admission policy's `spec`."""

    match_constraints: _Constraints
    match_conditions: tuple[Named, ...] = ()


class _Policy(Fields):
    """A ValidatingAdmissionPolicy."""

    spec: _PolicySpec


async def pods(cluster: Cluster) -> AsyncIterator[Verdict]:
    if not (release := await installed(cluster)):
        return
    failure = find_condition(release.deployment.status.conditions, "ReplicaFailure")
    if failure and "security context constraint" in failure.message:
        yield problem("OpenShift refuses Gangline's pods their user; set `openshift: true`")
    elif failure:
        yield problem(f"Gangline's pods cannot be made: {failure.message}")
    elif release.ready:
        yield ok(f"{counted(release.ready, 'pod')} ready in {cluster.home}")
    else:
        yield problem(f"no pod is ready; see `kubectl describe pods -n {cluster.home}`")


async def callers(cluster: Cluster) -> AsyncIterator[Verdict]:
    roles = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{cluster.home}"
    binding = await cluster.find(f"{roles}/rolebindings/gangline-caller", _RoleBinding)
    is_open = binding and any(each.name == _EVERYONE for each in binding.subjects or ())
    if is_open and await _is_gke(cluster):
        yield problem(
            f"{_EVERYONE} may reach `serve`, and on GKE that is any Google account; "
            "set `callers` to your own groups"
        )


async def _is_gke(cluster: Cluster) -> bool:
    if "-gke." in (await cluster.version()).git_version:
        return True
    nodes = await cluster.all(NODE, Object)
    return any("cloud.google.com/gke-nodepool" in each.metadata.labels for each in nodes)


async def flow_schema(cluster: Cluster) -> AsyncIterator[Verdict]:
    release = await installed(cluster)
    if release and not release.config.shadow and not await cluster.find(_FLOW_SCHEMA, Object):
        yield note(
            "there is no FlowSchema gangline-lease, so a busy API server may cost the leader its "
            "lease; set `flowSchema.enabled`"
        )


async def bypass(cluster: Cluster) -> AsyncIterator[Verdict]:
    path = f"{ADMISSION}/validatingadmissionpolicies/gangline-forbid-bypass"
    if not (policy := await cluster.find(path, _Policy)):
        return
    spares_daemons = any("daemon-set" in each.name for each in policy.spec.match_conditions)
    theirs = {
        pod.metadata.namespace
        for pod in await cluster.all(POD, PodObject)
        for image in (each.image for each in pod.spec.containers)
        if _NVIDIAS_OPERATOR.search(image)
        or (not spares_daemons and _NVIDIAS_DAEMONS.search(image))
    }
    selector = label_selector(policy.spec.match_constraints.namespace_selector)
    if refused := [n for n in sorted(theirs) if matches(selector, {_NAMESPACE: n})]:
        yield problem(
            f"`forbidBypass` refuses NVIDIA's own pods in {listed(refused)}; "
            "add that to `forbidBypass.exemptNamespaces`"
        )
