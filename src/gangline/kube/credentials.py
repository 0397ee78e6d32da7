"""Where the API server is and who we are, from a kubeconfig or the pod's service account."""

import math
import os
import ssl
import time
from base64 import b64encode
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from gangline.errors import GanglineError, InputError
from gangline.kube.http.dial import Route
from gangline.kube.proxies import proxy_for

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
# Tokens in files are rotated in place.
_REREAD_SECONDS = 60.0


@dataclass(frozen=True, slots=True)
class Credentials:
    """All that a request needs to reach an API server and to be known by it."""

    server: str
    tls: ssl.SSLContext
    authorization: str | None = None
    server_name: str | None = None
    proxy: str | None = None
    renew_at: float = math.inf
    faceless_tls: ssl.SSLContext | None = None
    """A TLS context with no client certificate, so that someone else's token decides who calls."""
    impersonation: tuple[tuple[str, str], ...] = ()
    """The headers for a kubeconfig's `as` and `as-groups`."""

    @property
    def identity(self) -> tuple[tuple[str, str], ...]:
        own = (("Authorization", self.authorization),) if self.authorization else ()
        return own + self.impersonation

    @property
    def route(self) -> Route:
        return Route(self.server, self.tls, self.server_name, self.proxy)

    def of_bearer(self, token: str) -> "Credentials":
        """Credentials for the same server that speak as the token's owner."""
        assert self.faceless_tls
        return Credentials(
            self.server, self.faceless_tls, f"Bearer {token}", self.server_name, self.proxy
        )


class Login:
    """A source of credentials. It settles on a context once, and so never changes cluster."""

    def __init__(self, kubeconfig: Path | None = None, context: str | None = None) -> None:
        listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
        paths = [kubeconfig] if kubeconfig else [Path(p) for p in listed.split(os.pathsep) if p]
        self._paths = [path.expanduser() for path in paths if path.expanduser().is_file()]
        self._context = context
        self._impersonation: tuple[tuple[str, str], ...] = ()
        self.namespace = "default"
        """The namespace of the context or of the service account, once `load` has run."""
        if not self._paths and (kubeconfig or "KUBERNETES_SERVICE_HOST" not in os.environ):
            raise InputError(
                f"there is no kubeconfig at {kubeconfig or listed}; pass --kubeconfig, "
                "or start a cluster with `gangline sandbox up`"
            )

    def load(self) -> Credentials:
        """Read the credentials afresh. This blocks, perhaps on an exec plugin."""
        # The package takes half a second to import, which `--help` should not pay.
        from kubernetes.client import Configuration
        from kubernetes.config import load_incluster_config

        found = Configuration()
        found.proxy = None  # The package takes the environment's, even for a host in NO_PROXY.
        try:
            if self._paths:
                renew_at = self._load_kubeconfig(found)
            else:
                load_incluster_config(found)
                if _OWN_NAMESPACE.is_file():
                    self.namespace = _OWN_NAMESPACE.read_text().strip()
                renew_at = time.time() + _REREAD_SECONDS
            files = (found.ssl_ca_cert, found.cert_file, found.key_file)
            versions = tuple(name and Path(name).stat().st_mtime_ns for name in files)
            tls = _tls(*files, found.verify_ssl, versions)
            faceless = _tls(files[0], None, None, found.verify_ssl, versions) if files[1] else tls
        except GanglineError:
            raise
        except Exception as error:  # The loader raises whatever a malformed file leads it to.
            source = ", ".join(map(str, self._paths)) or "the service account"
            raise InputError(f"{source}: cannot load credentials: {error}") from error
        token = found.api_key.get("BearerToken") or found.api_key.get("authorization")
        return Credentials(
            found.host,
            tls,
            token and token.strip(),
            found.tls_server_name,
            found.proxy or proxy_for(found.host),
            renew_at,
            faceless,
            self._impersonation,
        )

    def _load_kubeconfig(self, found: Any) -> float:
        """Fill in the Configuration `found`, and return when its credentials are to be renewed."""
        from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

        merger = KubeConfigMerger(os.pathsep.join(map(str, self._paths)))
        if not self._context:
            # kubectl obeys the first file that names a context, and this package the last.
            named = (config.get("current-context") for config in merger.config_files.values())
            self._context = next(filter(None, named), None)
        if not self._context:
            raise InputError(f"{self._paths[0]} names no current context; pass --context")
        known = [entry["name"] for entry in merger.config["contexts"]]
        if self._context not in known:
            raise InputError(
                f"{self._paths[0]} has no context {self._context}; "
                f"pass --context with one of: {', '.join(known) or '(it has none)'}"
            )
        loader = KubeConfigLoader(merger.config, self._context, config_base_path=None)
        self.namespace = loader.current_context["context"].get("namespace") or self.namespace
        user = loader._user.value if loader._user else {}
        self._impersonation = _impersonation(user)
        # As in kubectl, a token that is given comes before a plugin.
        has_plugin = user.get("exec") and not (user.get("token") or user.get("tokenFile"))
        expiry = self._run_plugin(loader) if has_plugin else None
        loader.load_and_set(found)
        now = time.time()
        if expiry := expiry or getattr(loader, "expiry", None):
            return now + max(1.0, 0.8 * (expiry.timestamp() - now))
        return math.inf if has_plugin else now + _REREAD_SECONDS

    def _run_plugin(self, loader: Any) -> datetime | None:
        """Put the exec plugin's answer in its place in the loader's user, and return the expiry.

        The loader would only log a failure and go on with no identity, and it misreads nulls.
        """
        from kubernetes.config.exec_provider import ExecProvider

        user, cluster = loader._user, loader._cluster
        try:
            status = ExecProvider(user["exec"], loader._get_base_path(cluster.path), cluster).run()
            answer = msgspec.convert(status, _PluginAnswer)
            user.value.update(answer.as_user())
        except Exception as error:
            problem = f"the credential plugin of context {self._context} failed: {error}"
            raise GanglineError(problem) from error
        del user.value["exec"]
        return answer.expiration_timestamp


class _PluginAnswer(msgspec.Struct, rename="camel"):
    """An ExecCredential's `status`."""

    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None

    def as_user(self) -> dict[str, str]:
        """The same credentials, as a kubeconfig spells them."""
        user = {"token": self.token} if self.token else {}
        if self.client_certificate_data and self.client_key_data:
            user["client-certificate-data"] = _base64(self.client_certificate_data)
            user["client-key-data"] = _base64(self.client_key_data)
        if not user:
            raise ValueError("it gave neither a token nor a certificate with its key")
        return user


def _impersonation(user: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    names = {"User": [user.get("as")], "Uid": [user.get("as-uid")], "Group": user.get("as-groups")}
    extra = user.get("as-user-extra") or {}
    names |= {f"Extra-{quote(key, safe='')}": values for key, values in extra.items()}
    return tuple((f"Impersonate-{n}", str(v)) for n in names for v in names[n] or () if v)


def _base64(text: str) -> str:
    return b64encode(text.encode()).decode()


@lru_cache(maxsize=8)
def _tls(
    authority: str | None, cert: str | None, key: str | None, verify: bool, versions: object
) -> ssl.SSLContext:
    """A TLS context, cached by its files' versions, since a new one means all new connections."""
    context = ssl.create_default_context(cafile=authority)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' CAs fail the strict checks.
    if cert:
        context.load_cert_chain(cert, key)
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
