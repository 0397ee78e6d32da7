"""Whether an address is this machine's own, and whether a URL can be used at all."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ip_address(host).is_loopback
    return False


def is_http_url(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0
        is_clean = url.isprintable() and " " not in url
        return parts.scheme in ("http", "https") and has_host and is_clean
    return False


def is_local(url: str) -> bool:
    with suppress(ValueError):
        return is_loopback(urlsplit(url).hostname or "")
    return False
