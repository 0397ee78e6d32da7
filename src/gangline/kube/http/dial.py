"""Opens a connection to the API server: directly, or through a proxy."""

import asyncio
import socket
from http import HTTPStatus
from ssl import SSLContext
from typing import NamedTuple

from aiohappyeyeballs import start_connection

from gangline import __version__
from gangline.kube.http.connection import Connection
from gangline.kube.http.request import Address, Envelope, Request

USER_AGENT = f"gangline/{__version__}"
CONNECT_SECONDS = 5.0
_NEXT_ADDRESS_SECONDS = 0.25


class Route(NamedTuple):
    """All that a connection depends on. The TLS context holds the client's certificate."""

    server: str
    tls: SSLContext
    server_name: str | None
    proxy: str | None


async def dial(route: Route, patience: float) -> Connection:
    """A new connection. `patience` is how many seconds a proxy may take to answer."""
    server = Address.of(route.server, "server")
    name = route.server_name or server.host
    headers = {"Host": server.host_header, "User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
    if server.basic_login:
        headers["Authorization"] = server.basic_login
    if not route.proxy:
        return await _connect(server, route.tls, name, Envelope(server.prefix, headers))

    proxy = Address.of(route.proxy, "proxy")
    login = {"Proxy-Authorization": proxy.basic_login} if proxy.basic_login else {}
    if not server.has_tls:
        envelope = Envelope(f"http://{server.host_header}{server.prefix}", headers | login)
        return await _connect(proxy, route.tls, proxy.host, envelope)

    target = server.host_and_port
    envelope = Envelope(target, {"Host": target, "User-Agent": USER_AGENT, **login})
    tunnel = await _connect(proxy, route.tls, proxy.host, envelope)
    try:
        await tunnel.send(Request("CONNECT", "", None, {}), patience)
        if tunnel.response.status != HTTPStatus.OK:
            raise OSError(f"the proxy refused with status {tunnel.response.status}")
    except BaseException:
        tunnel.close()
        raise
    return await _secured(tunnel, route.tls, name, Envelope(server.prefix, headers))


async def _connect(address: Address, tls: SSLContext, name: str, envelope: Envelope) -> Connection:
    loop = asyncio.get_running_loop()
    found = await loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    async with asyncio.timeout(CONNECT_SECONDS):
        _, plain = await loop.create_connection(
            lambda: Connection(envelope),
            sock=await start_connection(found, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS),
        )
    # TLS is a step of its own. If uvloop's create_connection is cancelled during a handshake, it
    # closes the socket behind the back of its TLS layer, which then prints a traceback.
    return await _secured(plain, tls, name, envelope) if address.has_tls else plain


async def _secured(plain: Connection, tls: SSLContext, name: str, envelope: Envelope) -> Connection:
    """Speak TLS over a connection. If that fails, the connection is closed."""
    if plain.failure:
        raise plain.failure
    connection = Connection(envelope)
    connection.connection_made(plain.transport)  # It may be lost before `start_tls` returns.
    try:
        async with asyncio.timeout(CONNECT_SECONDS):
            transport = await asyncio.get_running_loop().start_tls(
                plain.transport, connection, tls, server_hostname=name.rstrip(".")
            )
        if not transport:
            raise ConnectionResetError("the connection was closed during the TLS handshake")
    except BaseException:
        plain.close()
        raise
    connection.connection_made(transport)
    return connection
