"""Reads the whole of an object, of which the watches keep only what scheduling needs."""

from http import HTTPStatus

import msgspec

from gangline.data import without_nulls
from gangline.dialects.core.limits import check_depth
from gangline.dialects.core.objects import Json, Kind, Object
from gangline.kube.client import ApiError, Client
from gangline.kube.nesting import shallow


async def whole_object(client: Client, kind: Kind, item: Object) -> Json:
    """Raises ApiError, also if another object has taken the name, or InputError."""
    whole: Json = msgspec.json.decode(shallow(await client.get(kind.address(item))))
    if whole["metadata"].get("uid") != item.metadata.uid:
        raise ApiError(HTTPStatus.NOT_FOUND, f"{kind.name} {item.metadata.name} is gone")
    whole["metadata"].pop("managedFields", None)
    check_depth(whole)
    return without_nulls(whole)
