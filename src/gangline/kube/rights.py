"""Asks the API server what someone may do. Nothing is written to the cluster."""

from typing import NamedTuple

import msgspec

from gangline.kube.client import Client

_OWN = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_OTHERS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_ACCOUNTS = "system:serviceaccounts"


class _Verdict(msgspec.Struct):
    """An access review's `status`."""

    allowed: bool = False


class _Review(msgspec.Struct):
    """The API server's answer to an access review."""

    status: _Verdict


class Right(NamedTuple):
    """Something that one may do. With no namespace, it is to be done in all of them."""

    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""


async def may(
    client: Client,
    verb: str,
    group: str,
    resource: str,
    namespace: str = "",
    name: str = "",
    *,
    account: tuple[str, str] | None = None,
) -> bool:
    """Whether the client may, or else the service account of that namespace and name."""
    resource, _, part = resource.partition("/")
    what = {"verb": verb, "group": group, "resource": resource, "subresource": part}
    spec: dict[str, object] = {"resourceAttributes": what | {"namespace": namespace, "name": name}}
    if account:
        groups = "system:authenticated", _ACCOUNTS, f"{_ACCOUNTS}:{account[0]}"
        spec |= {"user": f"system:serviceaccount:{':'.join(account)}", "groups": groups}
    answer = await client.post(_OTHERS if account else _OWN, {"spec": spec})
    return msgspec.json.decode(answer, type=_Review).status.allowed
