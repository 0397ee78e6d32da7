"""Joins this terminal to a process in a pod."""

import asyncio
import os
import shutil
import signal
import sys
import termios
import threading
import tty
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import aiohttp
import msgspec

from gangline.client.finding import find
from gangline.client.manifest import CONTAINER
from gangline.dialects.core.pod_objects import POD, PodObject
from gangline.dialects.status.conditions import shown_message
from gangline.errors import GanglineError
from gangline.kube.client import ApiError, Client

# The channels of Kubernetes' exec protocol.
_INPUT, _OUTPUT, _ERRORS, _STATUS, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
_PAUSE = 0.3


class _Status(msgspec.Struct):
    """The Status with which an exec stream ends."""

    status: str = ""
    reason: str = ""
    message: str = ""


async def running_pod(
    client: Client, namespace: str, name: str, say: Callable[[str], None]
) -> PodObject:
    """Wait until the Job has a running pod, and return it. `say` is told why it waits."""
    said = ""
    while True:
        job = await find(client, namespace, f"job.batch/{name}")
        for pod in job.named:
            if pod.status.phase == "Running":
                return pod
            waits = (
                s.state.waiting.reason
                for s in pod.status.container_statuses
                if s.state and s.state.waiting
            )
            if (holdup := next(waits, "")) in (
                "ImagePullBackOff",
                "InvalidImageName",
                "ErrImageNeverPull",
            ):
                raise GanglineError(f"the node cannot get the image ({holdup}); check --image")
            if (news := shown_message(pod)) and news != said:
                say(news)
                said = news
        if job.dialect and job.dialect.is_over(job.objects[0]):
            raise GanglineError("the pod ended at once; its image needs `sleep` and a shell")
        await asyncio.sleep(_PAUSE)


async def attach(client: Client, pod: PodObject, command: Sequence[str]) -> bool:
    """Run a command in the pod on this terminal, and return whether it succeeded."""
    if any(each.container_id.startswith("fake:") for each in pod.status.container_statuses):
        raise GanglineError(f"{pod.spec.node_name} is a fake node, on which no shell can run")
    has_terminal = sys.stdin.isatty()
    loop = asyncio.get_running_loop()
    params = [("container", CONTAINER), *(("command", word) for word in command)]
    params += [("stdin", "true"), ("stdout", "true"), ("tty" if has_terminal else "stderr", "true")]
    try:
        socket = await client.channels(f"{POD.address(pod)}/exec", params)
    except ApiError as error:
        hint = "; it takes the rights to get and create pods/exec" if error.status == 403 else ""
        raise GanglineError(f"cannot enter {pod.metadata.name}: {error}{hint}") from error
    outbox: asyncio.Queue[bytes] = asyncio.Queue()

    def resize() -> None:
        width, height = shutil.get_terminal_size()
        outbox.put_nowait(
            bytes([_RESIZE]) + msgspec.json.encode({"Width": width, "Height": height})
        )

    async def send() -> None:
        with suppress(ConnectionError):
            while True:
                await socket.send_bytes(await outbox.get())

    if has_terminal:
        loop.add_signal_handler(signal.SIGWINCH, resize)
        resize()
    threading.Thread(target=_pass_input, args=(loop, outbox), daemon=True).start()
    sending = asyncio.create_task(send())
    try:
        with _raw_mode(has_terminal):
            return await _pass_output(socket)
    finally:
        sending.cancel()
        await socket.close()


def _pass_input(loop: asyncio.AbstractEventLoop, outbox: asyncio.Queue[bytes]) -> None:
    """Forward stdin to the pod. It needs a thread, since a file as stdin cannot be polled."""
    with suppress(OSError, RuntimeError):
        while data := os.read(sys.stdin.fileno(), 2**16):
            loop.call_soon_threadsafe(outbox.put_nowait, bytes([_INPUT]) + data)
        loop.call_soon_threadsafe(outbox.put_nowait, bytes([_CLOSE, _INPUT]))


async def _pass_output(socket: aiohttp.ClientWebSocketResponse) -> bool:
    streams = {_OUTPUT: sys.stdout.buffer, _ERRORS: sys.stderr.buffer}
    async for message in socket:
        if message.type is not aiohttp.WSMsgType.BINARY or len(message.data) < 2:
            continue
        if stream := streams.get(message.data[0]):
            stream.write(message.data[1:])
            stream.flush()
        elif message.data[0] == _STATUS:
            status = msgspec.json.decode(message.data[1:], type=_Status)
            if status.status != "Success" and status.reason != "NonZeroExitCode":
                raise GanglineError(f"cannot enter the pod: {status.message or status.reason}")
            return status.status == "Success"
    raise GanglineError("the connection to the pod broke")


@contextmanager
def _raw_mode(wanted: bool) -> Iterator[None]:
    saved = termios.tcgetattr(sys.stdin) if wanted else None
    try:
        if saved:
            tty.setraw(sys.stdin)
        yield
    finally:
        if saved:
            termios.tcsetattr(sys.stdin, termios.TCSADRAIN, saved)
