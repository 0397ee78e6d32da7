"""Records as JSON: `{"Pod": {...}}`, with defaults left out, and infinity as the string "inf"."""

import math
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import NODEFAULT, Struct

from gangline.dialects.dra.selectors import Selectors
from gangline.errors import InputError
from gangline.model import replace
from gangline.model.facts import Pod
from gangline.model.shape import Shape, intern
from gangline.records.state import KINDS, Record
from gangline.records.validity import check

Encoded: TypeAlias = dict[str, msgspec.Raw]
_Value = TypeVar("_Value")

MAX_VALUES = 30_000_000

_KINDS = {kind.__name__: kind for kind in KINDS}


class TooNewError(InputError):
    """The file has a version of its format that only a later release can read."""


class _Stamp(Struct):
    """The fields that say which format a file has, and which version of it."""

    format: str = ""
    version: int = 0


def encode(value: object) -> bytes:
    return msgspec.json.encode(plain(value))


def labelled(records: Iterable[Record]) -> list[dict[str, Record]]:
    """Each record under the name of its class, as files have them."""
    return [{type(record).__name__: record} for record in records]


def decode(data: bytes | str | msgspec.Raw, kind: type[_Value]) -> _Value:
    """Decode JSON as `kind`. Raises InputError if it is damaged or has an impossible value."""
    try:
        value: _Value = _decoder(kind).decode(data)  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"it is damaged: {error}") from error
    check(value)
    return value


def check_size(data: bytes | str) -> None:
    """Refuse JSON with more values than any cluster gives, since each may take 100 bytes."""
    if len(data) > MAX_VALUES:
        marks: Any = "{," if isinstance(data, str) else b"{,"
        if sum(map(data.count, marks)) > MAX_VALUES:
            raise InputError(f"it has over {MAX_VALUES:,} values")


def decode_records(encoded: Iterable[Encoded]) -> list[Record]:
    records: list[Record] = []
    for name, raw in (item for each in encoded for item in each.items()):
        if name not in _KINDS:
            raise InputError(f"it holds a {name[:40]!r}, which this release does not know")
        record = decode(raw, _KINDS[name])
        is_pod = isinstance(record, Pod)
        records.append(replace(record, shape=intern(record.shape)) if is_pod else record)  # type: ignore
    return records


def check_format(data: bytes | str, name: str, newest: int) -> None:
    """Raise InputError unless the data is in the format `name`, at most of version `newest`."""
    what = name.removeprefix("gangline-")
    try:
        stamp = msgspec.json.decode(data, type=_Stamp)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"it is no {what} of Gangline's, or is damaged: {error}") from error
    if stamp.format != name or stamp.version < 1:
        raise InputError(f"it is no {what} of Gangline's")
    if stamp.version > newest:
        raise TooNewError(
            f"it has version {stamp.version}, and this release reads up to {newest}; upgrade it"
        )


def plain(value: Any) -> Any:
    """The value as built-in types, without the fields that have their defaults."""
    if value is None or isinstance(value, str | int | bytes):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, Struct):
        return _plain_shape(value) if isinstance(value, Shape) else _fields(value)
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    return [*map(plain, sorted(value) if isinstance(value, frozenset) else value)]


def _fields(value: Struct) -> dict[str, Any]:
    tag = value.__struct_config__.tag
    found = {"type": tag} if tag else {}
    for name, default in _defaults(type(value)):
        if (each := getattr(value, name)) != default:
            found[name] = plain(each)
    return found


_plain_shape = lru_cache(maxsize=4096)(_fields)


@cache
def _defaults(kind: type[Struct]) -> list[tuple[str, object]]:
    return [
        (each.name, each.default if each.default_factory is NODEFAULT else each.default_factory())
        for each in msgspec.structs.fields(kind)
    ]


@cache
def _decoder(kind: type) -> msgspec.json.Decoder[Any]:
    def sieve(_: type, data: object) -> Selectors:
        return msgspec.convert(data, Selectors)

    return msgspec.json.Decoder(kind, strict=False, dec_hook=sieve)
