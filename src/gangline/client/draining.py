"""Finds the nodes that `drain` is given, and marks them."""

from collections.abc import Sequence
from http import HTTPStatus

import msgspec

from gangline.dialects.core import keys
from gangline.dialects.core.objects import NODE, Metadata, Object
from gangline.errors import InputError, NotFoundError
from gangline.kube.client import MERGE_PATCH, ApiError, Client

_ONLY_METADATA = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}


class _Nodes(msgspec.Struct):
    """The API server's list of nodes."""

    items: list[Object] | None = None


async def find_nodes(client: Client, names: Sequence[str], selector: str | None) -> list[str]:
    """The nodes of each name, rack or LABEL=VALUE, and those that the selector matches."""
    found = await _named(client, names) if names else []
    if selector is not None:
        if not (selected := await _list(client, selector)):
            raise NotFoundError(f"no node matches the selector {selector}")
        found += (each.name for each in selected)
    return [*dict.fromkeys(found)]


async def mark(client: Client, nodes: Sequence[str], deadline: str | None) -> None:
    """Set the time by which the nodes are to be empty, or with None take it away."""
    patch = {"metadata": {"annotations": {keys.DRAIN_BY: deadline}}}
    # A dry run comes first, so that one refusal leaves every node unchanged.
    for params in ({"dryRun": "All"}, None):
        for name in nodes:
            await client.request("PATCH", NODE.path("", name), patch, MERGE_PATCH, params)


async def _named(client: Client, names: Sequence[str]) -> list[str]:
    try:
        nodes = await _list(client, "")
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN or any("=" in name for name in names):
            raise
        return [*names]  # The right to patch nodes is enough to drain them by name.
    found = []
    for text in names:
        if not (meant := [node.name for node in nodes if _is_meant(node, text)]):
            raise NotFoundError(f"{text!r} is not found: it is no node, rack or LABEL=VALUE of one")
        found += [text] if text in meant else meant
    return found


def _is_meant(node: Metadata, text: str) -> bool:
    key, equals, value = text.rpartition("=")
    if equals:
        return node.labels.get(key) == value
    return text in (node.name, node.labels.get(keys.RACK))


async def _list(client: Client, selector: str) -> list[Metadata]:
    params = {"labelSelector": selector}
    try:
        answer = await client.request("GET", NODE.path(), params=params, headers=_ONLY_METADATA)
    except ApiError as error:
        if error.status == HTTPStatus.BAD_REQUEST:
            raise InputError(f"--selector is {selector!r}: {error}") from error
        raise
    return [each.metadata for each in msgspec.json.decode(answer, type=_Nodes).items or ()]
