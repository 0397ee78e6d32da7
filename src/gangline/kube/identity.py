"""Asks the API server who we are. Whoever can log in may ask that."""

import msgspec

from gangline.kube.client import Client

_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"


class UserInfo(msgspec.Struct):
    """Who the API server takes the sender of a request to be."""

    username: str = ""
    groups: tuple[str, ...] = ()


class _Status(msgspec.Struct, rename="camel"):
    """A SelfSubjectReview's `status`."""

    user_info: UserInfo


class _Review(msgspec.Struct):
    """The API server's answer to a SelfSubjectReview."""

    status: _Status


async def who_am_i(client: Client) -> UserInfo:
    """Raises ApiError."""
    answer = await client.post(_REVIEWS, {"metadata": {}})
    return msgspec.json.decode(answer, type=_Review).status.user_info
