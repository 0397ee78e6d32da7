"""A device plugin: fake GPUs for a real kubelet, and a fake `nvidia-smi` for their pods."""

import asyncio
import shlex
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from pathlib import Path

import grpc
import msgspec

from gangline.dialects.core.objects import NODE, Object
from gangline.dialects.fake.gpus import FakeGpus
from gangline.errors import GanglineError
from gangline.kube.client import ApiError, Client
from gangline.kube.credentials import Login
from gangline.model.quantity import GPU

_SOCKETS = Path("/var/lib/kubelet/device-plugins")
_OURS = _SOCKETS / "gangline-fake-gpus.sock"
_SMI = Path("/var/lib/gangline-fake-gpus/nvidia-smi")
_SMI_IN_CONTAINER = "/usr/local/bin/nvidia-smi"
_PAUSE = 1.0


async def offer(login: Login, node: str, labels: dict[str, str]) -> None:
    if not _SOCKETS.is_dir():
        raise GanglineError(f"there is no {_SOCKETS}; run this beside a kubelet")
    async with Client(login.load) as client:
        plugin = _Plugin(
            _gpus(await client.patch(NODE.path("", node), {"metadata": {"labels": labels}}))
        )
        script = Path(__file__).with_name("nvidia-smi.sh").read_text()
        facts = f"model={shlex.quote(plugin.gpus.model)} mib={plugin.gpus.mib}"
        _SMI.parent.mkdir(exist_ok=True)
        _SMI.write_text(script.replace("model= mib=", facts))
        _SMI.chmod(0o755)
        while True:
            server = await plugin.start()
            print(f"Offering {plugin.gpus.cards} fake GPUs to {node}.", flush=True)
            try:
                while _OURS.exists():  # A kubelet that restarts deletes our socket.
                    await asyncio.sleep(_PAUSE)
                    with suppress(ApiError):
                        plugin.gpus = _gpus(await client.get(NODE.path("", node)))
            finally:
                await server.stop(None)


def _gpus(node: bytes) -> FakeGpus:
    return FakeGpus(msgspec.json.decode(node, type=Object).metadata)


class _Plugin:
    """The device plugin API v1beta1. Its messages are simple enough to encode without protobuf."""

    def __init__(self, gpus: FakeGpus) -> None:
        self.gpus = gpus

    async def start(self) -> "grpc.aio.Server":
        methods = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(self._options),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._devices),
            "Allocate": grpc.unary_unary_rpc_method_handler(self._allocate),
        }
        server = grpc.aio.server(
            handlers=[grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)]
        )
        server.add_insecure_port(f"unix://{_OURS}")
        await server.start()
        options = [("grpc.default_authority", "localhost")]
        async with grpc.aio.insecure_channel(f"unix://{_SOCKETS}/kubelet.sock", options) as kubelet:
            register = kubelet.unary_unary("/v1beta1.Registration/Register")
            await register(_message("v1beta1", _OURS.name, GPU), wait_for_ready=True)
        return server

    async def _options(self, request: bytes, context: object) -> bytes:
        return b""

    async def _devices(self, request: bytes, context: object) -> AsyncIterator[bytes]:
        told = None
        while True:
            if (gpus := self.gpus).failed != told:
                told = gpus.failed
                health = {
                    gpus.uuid(n): "Unhealthy" if n in told else "Healthy" for n in range(gpus.cards)
                }
                yield b"".join(_field(1, _message(*device)) for device in health.items())
            await asyncio.sleep(_PAUSE / 5)

    async def _allocate(self, request: bytes, context: object) -> bytes:
        mount = _message(_SMI_IN_CONTAINER, str(_SMI)) + b"\x18\x01"  # Field 3, read_only: true.
        cards = (b",".join(_values(container)) for container in _values(request))
        answers = (_message(_message("NVIDIA_VISIBLE_DEVICES", each), mount) for each in cards)
        return b"".join(_field(1, answer) for answer in answers)


def _message(*fields: str | bytes) -> bytes:
    """A protobuf message with these fields, numbered from 1."""
    return b"".join(_field(number, value) for number, value in enumerate(fields, 1))


def _field(number: int, value: str | bytes) -> bytes:
    """A length-delimited protobuf field: its tag, its size as a varint, and its bytes."""
    data = value.encode() if isinstance(value, str) else value
    head = bytearray([number << 3 | 2])
    size = len(data)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + data


def _values(message: bytes) -> Iterator[bytes]:
    """The values in a protobuf message that has only one field, a repeated one."""
    position = 0
    while position < len(message):
        size = shift = 0
        while True:
            position += 1
            size |= (message[position] & 127) << shift
            shift += 7
            if message[position] < 128:
                break
        position += 1 + size
        yield message[position - size : position]
