"""The ConfigMap by which commands find `serve`. Whoever installs Gangline makes it."""

from collections.abc import Iterator
from typing import NamedTuple

from gangline.dialects.core.objects import Json

NAMESPACE, NAME = "kube-public", "gangline"
COLLECTION = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
TOKEN_HEADER = "X-Gangline-Token"
"""The header for a caller's token. The API server's proxy passes it on, unlike Authorization."""
KEY_VARIABLE = "GANGLINE_DASHBOARD_KEY"


class ServerAddress(NamedTuple):
    """The ConfigMap's data: where `serve` answers, and where it keeps its state."""

    server: str = ""
    """The URL of `serve`, or a path on the API server that leads there."""
    state_namespace: str = "kube-system"

    @classmethod
    def read(cls, data: dict[str, str]) -> "ServerAddress":
        return cls(data.get("server", ""), data.get("stateNamespace") or cls().state_namespace)


def publishing_objects(server_address: ServerAddress) -> Iterator[tuple[str, Json]]:
    """The ConfigMap and the RBAC that lets users read it, each with its collection's path."""
    meta = {"name": NAME}
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}"
    data = {"server": server_address.server, "stateNamespace": server_address.state_namespace}
    rule = {
        "apiGroups": [""],
        "resources": ["configmaps"],
        "resourceNames": [NAME],
        "verbs": ["get"],
    }
    everyone = [{"kind": "Group", "name": "system:authenticated"}]
    yield COLLECTION, {"metadata": meta, "data": data}
    yield f"{rbac}/roles", {"metadata": meta, "rules": [rule]}
    yield (
        f"{rbac}/rolebindings",
        {"metadata": meta, "roleRef": {"kind": "Role", "name": NAME}, "subjects": everyone},
    )
