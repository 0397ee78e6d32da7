"""Servers and proxies whose every byte is scripted."""

import asyncio
import ssl
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import pytest

from gangline.kube.certificates import Authority
from gangline.kube.client import ApiError, Client
from gangline.kube.credentials import Credentials

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
ZIPPED = b"Content-Encoding: gzip"
HANG_UP = object()


def reply(status=200, body=b"", *headers):
    head = (b"HTTP/1.1 %d Reason" % status, *headers, b"Content-Length: %d" % len(body))
    return b"\r\n".join(head) + b"\r\n\r\n" + body


def chunks(*parts):
    return b"".join(b"%x\r\n%b\r\n" % (len(part), part) for part in parts)


class Heard(NamedTuple):
    line: str
    headers: dict
    body: bytes
    connection: int
    certificate: dict | None


class Server:
    """Answers each request with the next step: bytes, or a list of bytes, pauses and HANG_UP."""

    def __init__(self, *steps, tls=None, host="127.0.0.1"):
        self.steps, self.heard, self.writers = list(steps), [], []
        self.ended = asyncio.Queue()
        self._tls, self._host, self._tasks = tls, host, []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, self._host, 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.address = f"[{self._host}]" if ":" in self._host else self._host
        self.address += f":{self.port}"
        self.url = f"{'https' if self._tls else 'http'}://{self.address}"
        return self

    async def __aexit__(self, *exc_info):
        self._server.close()
        for writer in self.writers:
            writer.transport.abort()
        await asyncio.gather(*self._tasks)

    @property
    def connections(self):
        return [each.connection for each in self.heard]

    async def _serve(self, reader, writer):
        number = len(self.writers)
        self.writers.append(writer)
        self._tasks.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, OSError):
            while not writer.is_closing():
                line, *rest = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = dict(each.split(": ", 1) for each in rest)
                body = await reader.readexactly(int(headers.get("Content-Length", 0)))
                certificate = writer.get_extra_info("peercert")
                self.heard.append(Heard(line, headers, body, number, certificate))
                await self.answer(reader, writer)
        writer.close()
        self.ended.put_nowait(number)

    async def answer(self, reader, writer):
        step = self.steps.pop(0)
        for part in step if isinstance(step, list) else [step]:
            if part is HANG_UP:
                writer.close()
            elif isinstance(part, bytes):
                writer.write(part)
                await writer.drain()
            else:
                await asyncio.sleep(part)


class Tunnel(Server):
    """A proxy that joins each CONNECT to one port of this machine, whatever name it asks for."""

    def __init__(self, port, **options):
        super().__init__(**options)
        self._target = port

    async def answer(self, reader, writer):
        async def copy(source, sink):
            with suppress(OSError):
                while (data := await source.read(2**16)) and not sink.is_closing():
                    sink.write(data)
            sink.close()

        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._target)
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


class Keys:
    """TLS contexts under one authority."""

    def __init__(self, folder):
        self.authority, self._folder = Authority("test"), folder

    def server(self, *hosts, asks=False):
        context = self._context(ssl.Purpose.CLIENT_AUTH, self.authority.server(*hosts))
        context.verify_mode = ssl.CERT_REQUIRED if asks else ssl.CERT_NONE
        return context

    def client(self, *, known=False):
        return self._context(ssl.Purpose.SERVER_AUTH, known and self.authority.administrator())

    def _context(self, purpose, pair):
        context = ssl.create_default_context(purpose, cadata=self.authority.certificate.decode())
        if pair:
            (self._folder / "pair.pem").write_bytes(pair.certificate + pair.key)
            context.load_cert_chain(self._folder / "pair.pem")
        return context


def client_of(url, tls=None, patience=20, guard=None, **fields):
    credentials = Credentials(url, tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), **fields)
    return Client(lambda: credentials, patience=patience, guard=guard)


@asynccontextmanager
async def talk(*steps, **options):
    async with Server(*steps) as server, client_of(server.url, **options) as client:
        yield server, client


async def failure(call):
    with pytest.raises(ApiError) as caught:
        await call
    return caught.value


async def all_lines(client, **options):
    return [line async for lines in client.lines("/", {}, **options) for line in lines]
