"""Asks the API server what the client may do. Nothing is written to the cluster."""

import msgspec

from gangline.kube.client import Client

_PATH = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class _Verdict(msgspec.Struct):
    """A SelfSubjectAccessReview's `status`."""

    allowed: bool = False


class _Review(msgspec.Struct):
    """The API server's answer to a SelfSubjectAccessReview."""

    status: _Verdict


async def may(
    client: Client, verb: str, group: str, resource: str, namespace: str = "", name: str = ""
) -> bool:
    resource, _, part = resource.partition("/")
    what = {"verb": verb, "group": group, "resource": resource, "subresource": part}
    spec = {"resourceAttributes": what | {"namespace": namespace, "name": name}}
    return msgspec.json.decode(
        await client.post(_PATH, {"spec": spec}), type=_Review
    ).status.allowed
