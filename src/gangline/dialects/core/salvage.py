"""What can be kept of an object that does not decode, so that it blocks only itself."""

from contextlib import suppress
from typing import Any, TypeVar, get_args, get_origin

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, fields

from gangline.dialects.core.objects import Json, Kind, Malformed, Object
from gangline.dialects.core.pod_objects import POD, MalformedPod, PodObject

_Fields = TypeVar("_Fields", bound=Struct)


def stand_in(kind: Kind, data: Json, problem: str, fault: str = "") -> Object:
    """The object's metadata and its problem. A pod keeps all that decodes, to take its room.

    `fault` is the type of the error, if Gangline is to blame and not the object.
    """
    if kind is POD:
        return MalformedPod(**asdict(_salvaged(data, PodObject)), problem=problem, fault=fault)
    return Malformed(**asdict(_salvaged(data, Object)), problem=problem, fault=fault)


def _salvaged(data: Json, form: type[_Fields]) -> _Fields:
    kept = {}
    for field in fields(form):
        with suppress(Exception):
            kept[field.name] = _value(data[field.encode_name], field.type)
    return form(**kept)


def _value(data: Any, form: Any) -> Any:
    with suppress(Exception):
        return msgspec.convert(data, form)
    inner = next(iter(get_args(form)), form)
    if get_origin(form) is tuple:
        return tuple(_value(each, inner) for each in data)
    return _salvaged(data, inner)
