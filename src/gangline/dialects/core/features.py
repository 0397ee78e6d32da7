"""What a pod needs among a node's `status.declaredFeatures`, as kube-scheduler infers it."""

from collections.abc import Iterator

from gangline.dialects.core.pod_objects import PodSpec


def features_needed(spec: PodSpec) -> Iterator[str]:
    containers = (*spec.containers, *spec.init_containers)
    if any(r.action == "RestartAllContainers" for c in containers for r in c.restart_policy_rules):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and not spec.host_users:
        yield "UserNamespacesHostNetworkSupport"
