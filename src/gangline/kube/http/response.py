"""Reads one response from the bytes that a connection receives."""

import zlib
from functools import cached_property
from http import HTTPStatus

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_LONGEST_HEAD = 2**20
_GZIP = 16 + zlib.MAX_WBITS
_FIRST_FINAL_STATUS = int(HTTPStatus.OK)


class Response:
    """A response so far. The parser calls the methods that begin with `on_`."""

    def __init__(self) -> None:
        self.status = 0
        """It is 0 until all the headers have come."""
        self.reason = b""
        self.is_complete = False
        self.keeps_alive = False
        """Whether the connection is fit for another request."""
        self._headers: dict[bytes, bytes] = {}
        self._head_size = 0
        self._parts: list[bytes] = []
        self._unzipper: zlib._Decompress | None = None

    @cached_property
    def _parser(self) -> HttpResponseParser:
        """It refers to us, and only the collector frees a cycle, so it exists only while needed."""
        return HttpResponseParser(self)

    @property
    def headers(self) -> dict[str, str]:
        """By names such as `Retry-After`, however the server spelt them."""
        return {k.decode().title(): v.decode(errors="replace") for k, v in self._headers.items()}

    def feed(self, data: bytes | memoryview) -> None:
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self.keeps_alive = False
            if not self.is_complete:
                raise OSError(f"the answer is not HTTP/1.1: {error}") from error
        if self.is_complete:
            del self._parser
        elif not self.status:
            self._head_size += len(data)
            if self._head_size > _LONGEST_HEAD:
                raise OSError("the answer's headers have no end")

    def feed_end(self) -> None:
        """The server has closed the connection, which ends a body of no stated length."""
        is_framed = b"content-length" in self._headers or b"transfer-encoding" in self._headers
        self.is_complete |= bool(self.status) and not is_framed

    def take(self) -> bytes:
        """The part of the body that has come since the last call."""
        data = b"".join(self._parts)
        self._parts.clear()
        return self._unzip(data) if self._headers.get(b"content-encoding") == b"gzip" else data

    def _unzip(self, data: bytes) -> bytes:
        parts = []
        while data:
            if not self._unzipper or self._unzipper.eof:  # One gzip stream may follow another.
                self._unzipper = zlib.decompressobj(_GZIP)
            try:
                parts.append(self._unzipper.decompress(data))
            except zlib.error as error:
                raise OSError(f"the answer cannot be unzipped: {error}") from error
            data = self._unzipper.unused_data
        if self.is_complete and self._unzipper and not self._unzipper.eof:
            raise OSError("the answer cannot be unzipped: it is cut short")
        return b"".join(parts)

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise OSError("a second answer to one request")  # This stops the parser.

    def on_status(self, reason: bytes) -> None:
        self.reason += reason

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= _FIRST_FINAL_STATUS:
            self.status = status
        else:
            self.reason, self._headers = b"", {}

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        if self.status:
            self.is_complete, self.keeps_alive = True, self._parser.should_keep_alive()
