"""Requests as bytes, and the addresses that they go to."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self
from urllib.parse import quote, unquote, urlencode, urlsplit

_PORTS = {"http": 80, "https": 443}
# A path may come with escapes and a query, and those are left as they are.
_NEEDS_ESCAPE = re.compile(r"[^-\w.~/:@!$&'()*+,;=?%]|%(?![0-9A-Fa-f]{2})", re.ASCII)


class Address(NamedTuple):
    """The parts of a server's or a proxy's URL."""

    has_tls: bool
    host: str
    port: int
    prefix: str
    basic_login: str | None
    """The URL's user and password, as a header's value."""

    @classmethod
    def of(cls, url: str, whose: str) -> Self:
        """Raises OSError. That does not repeat the URL, which may hold a password."""
        try:
            parts = urlsplit(url)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError as error:
            raise OSError(f"the {whose}'s URL has no valid host and port") from error
        if parts.scheme not in _PORTS or not host:
            raise OSError(f"the {whose}'s URL must begin with https:// or http:// and a host")
        login = None
        if parts.username or parts.password:
            pair = unquote(f"{parts.username}:{parts.password or ''}")
            login = f"Basic {b64encode(pair.encode()).decode()}"
        port = port or _PORTS[parts.scheme]
        return cls(parts.scheme == "https", host, port, _escaped(parts.path.rstrip("/")), login)

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def host_header(self) -> str:
        return self.host_and_port.removesuffix(":443" if self.has_tls else ":80")


class Envelope(NamedTuple):
    """What all requests on one connection share: the start of their targets, and some headers."""

    prefix: str
    headers: Mapping[str, str]


class Request(NamedTuple):
    """One request, to whichever server."""

    method: str
    path: str
    params: Mapping[str, str] | None
    headers: Mapping[str, str]
    body: bytes = b""
    identity: Sequence[tuple[str, str]] = ()
    """The headers that say who calls. One of them may be repeated."""

    def signed(self, identity: Sequence[tuple[str, str]]) -> "Request":
        return Request(self.method, self.path, self.params, self.headers, self.body, identity)

    def encode(self, envelope: Envelope) -> bytes:
        target = envelope.prefix + _escaped(self.path)
        if self.params:
            target += ("&" if "?" in target else "?") + urlencode(self.params)
        lines = [f"{self.method} {target} HTTP/1.1"]
        headers = {**envelope.headers, **self.headers}
        for name, _ in self.identity:
            headers.pop(name, None)
        lines += map(": ".join, (*headers.items(), *self.identity))
        if self.body or self.method not in ("GET", "CONNECT"):
            lines.append(f"Content-Length: {len(self.body)}")
        head = "\r\n".join(lines)
        if not head.count("\r") == head.count("\n") == len(lines) - 1:
            raise OSError("a token or another header has a line break in it")
        return b"%b\r\n\r\n%b" % (head.encode(), self.body)


def _escaped(path: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: quote(found[0], errors="surrogateescape"), path)
