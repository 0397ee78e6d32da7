"""Which proxy the environment names for a URL, by the rules that kubectl follows."""

import os
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from gangline.kube.addresses import is_loopback
from gangline.kube.http.request import Address


def proxy_for(url: str, variables: Mapping[str, str] = os.environ) -> str | None:
    """The URL of the proxy, or None to connect directly."""
    try:
        server = Address.of(url, "server")
    except OSError:
        return None  # Connecting will say what is wrong with the URL.
    proxy = _variable(variables, "HTTPS_PROXY" if server.has_tls else "HTTP_PROXY")
    exceptions = _variable(variables, "NO_PROXY").lower().split(",")
    if not proxy or is_loopback(server.host) or any(_covers(e.strip(), server) for e in exceptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _variable(variables: Mapping[str, str], name: str) -> str:
    return variables.get(name) or variables.get(name.lower(), "")


def _covers(entry: str, server: Address) -> bool:
    """Whether one entry of NO_PROXY covers the server. A malformed one covers nothing."""
    if entry == "*":
        return True
    address = _ip(server.host)
    with suppress(ValueError):
        if "/" in entry or _ip(entry):
            return address is not None and address in ip_network(entry, strict=False)
        parts = urlsplit(f"//{entry}")
        if not parts.hostname or parts.port not in (None, server.port):
            return False
        if address:
            return address == _ip(parts.hostname)
        if parts.hostname.startswith((".", "*.")):  # Only the names below it.
            return server.host.endswith(parts.hostname.removeprefix("*"))
        return f".{server.host}".endswith(f".{parts.hostname}")
    return False


def _ip(text: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(text)
    return None
