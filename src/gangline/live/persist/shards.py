"""What stories and kept logs have in common: a fixed set of objects that hold packed JSON."""

import gzip
import zlib
from http import HTTPStatus
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from gangline.dialects.core.keys import SCHEDULER_NAME
from gangline.kube.client import APPLY_PATCH, ApiError, Client

_Value = TypeVar("_Value")


class _ConfigMap(Struct, rename="camel"):
    """The one field of a ConfigMap that is read."""

    binary_data: dict[str, bytes] = {}


class _Secret(Struct):
    """The one field of a Secret that is read."""

    data: dict[str, bytes] = {}


class Shards(NamedTuple):
    """ConfigMaps or Secrets called `prefix-0` and so on. The chart's Role names each one."""

    kind: str
    prefix: str
    size: int

    def number_of(self, namespace: str, name: str) -> int:
        return zlib.crc32(f"{namespace}/{name}".encode(errors="replace")) % self.size

    async def read(self, client: Client, home: str, number: int) -> dict[str, bytes]:
        """The shard's entries, or none if it has never been written. Raises ApiError."""
        try:
            body = await client.get(self._path(home, number))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return {}
        if self.kind == "Secret":
            return msgspec.json.decode(body, type=_Secret).data
        return msgspec.json.decode(body, type=_ConfigMap).binary_data

    async def write(self, client: Client, home: str, number: int, data: dict[str, bytes]) -> None:
        """Make these the shard's entries. Raises ApiError."""
        body = {
            "apiVersion": "v1",
            "kind": self.kind,
            "metadata": {"name": f"{self.prefix}-{number}"},
            "data" if self.kind == "Secret" else "binaryData": data,
        }
        params = {"fieldManager": SCHEDULER_NAME, "force": "true"}
        await client.request("PATCH", self._path(home, number), body, APPLY_PATCH, params)

    def _path(self, home: str, number: int) -> str:
        return f"/api/v1/namespaces/{home}/{self.kind.lower()}s/{self.prefix}-{number}"


def packed(value: object) -> bytes:
    return gzip.compress(msgspec.json.encode(value), compresslevel=4, mtime=0)


def unpacked(data: bytes, kind: type[_Value]) -> _Value | None:
    """None if the data is empty or damaged, so that it is simply written anew."""
    try:
        return msgspec.json.decode(gzip.decompress(data), type=kind)
    except (OSError, EOFError, zlib.error, msgspec.DecodeError):
        return None
