"""A certificate that several copies share: the first to start keeps it in a Secret."""

from http import HTTPStatus

import msgspec

from gangline.kube.certificates import SECRET_KEYS, new_secret
from gangline.kube.client import ApiError, Client
from gangline.kube.watch import Identity


class _Secret(msgspec.Struct):
    """The fields of a Secret that are read."""

    metadata: Identity
    data: dict[str, bytes] = {}


async def kept_certificate(
    client: Client, namespace: str, name: str, host: str
) -> dict[str, bytes]:
    """The files in a Secret, which is filled if it lacks any. The Secret must exist."""
    path = f"/api/v1/namespaces/{namespace}/secrets/{name}"
    while True:
        secret = msgspec.json.decode(await client.get(path), type=_Secret)
        if all(map(secret.data.get, SECRET_KEYS)):
            return {key: secret.data[key] for key in SECRET_KEYS}
        # With this precondition, only one of the copies that start together fills the Secret.
        unchanged = {"resourceVersion": secret.metadata.resource_version}
        files = new_secret(host)
        try:
            await client.patch(path, {"metadata": unchanged, "data": files})
            return files
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
