"""Whether the certificate of the chart's pods is one that the API server accepts."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import InvalidSignature

from gangline.client.doctor.cluster import Cluster
from gangline.client.doctor.findings import Verdict, note, ok, problem
from gangline.client.doctor.hooks import own_webhooks
from gangline.client.doctor.release import NAME, installed
from gangline.dialects.core.objects import Fields
from gangline.kube.certificates import SECRET_KEYS

_KEPT = "gangline-certificate"
# cert-manager renews a month ahead, so less than this means that it has not.
_SOON = timedelta(days=14)


class _Secret(Fields):
    """A Secret."""

    data: dict[str, bytes] = {}


async def agreement(cluster: Cluster) -> AsyncIterator[Verdict]:
    if not ((release := await installed(cluster)) and release.has_webhook):
        return
    mounted = (v.secret.secret_name for v in release.spec.volumes if v.secret and v.name == "tls")
    name = next(mounted, _KEPT)
    secret = await cluster.find(f"/api/v1/namespaces/{cluster.home}/secrets/{name}", _Secret)
    files = secret.data if secret else {}
    if name == _KEPT and not files:
        yield note(f"no pod has yet put one in the Secret {name}")
        return
    if missing := [key for key in SECRET_KEYS if not files.get(key)]:
        yield problem(f"the Secret {name} lacks {', '.join(missing)}; see the chart's `tls`")
        return
    bundles = {each.client_config.ca_bundle for each in await own_webhooks(cluster)}
    renewal = "empty that Secret and restart the pods" if name == _KEPT else "issue another"
    for level, message in _judged(files, bundles, f"{NAME}.{cluster.home}.svc", renewal):
        yield Verdict(level, f"that of the Secret {name} {message}")


def _judged(
    files: dict[str, bytes], bundles: set[bytes], host: str, renewal: str
) -> Iterator[Verdict]:
    if not (chain := _certificates(files["tls.crt"])):
        yield problem(f"cannot be read; {renewal}")
        return
    if host not in (names := _names(chain[0])) and f"*.{host.partition('.')[2]}" not in names:
        yield problem(f"is for {', '.join(names) or 'no name'}, and not for {host}; {renewal}")
    if not _is_trusted(chain, files["ca.crt"]):
        yield problem("was not issued by its ca.crt; put its authority there")
    elif not all(_is_trusted(chain, each) for each in bundles):
        yield problem("was not issued by the webhook's caBundle; restart Gangline's pods")
    end, now = min(each.not_valid_after_utc for each in chain), datetime.now(UTC)
    if end < now:
        yield problem(f"expired on {end:%Y-%m-%d}; {renewal}")
    elif end < now + _SOON:
        yield note(f"expires on {end:%Y-%m-%d}; {renewal}")
    else:
        yield ok(f"lasts until {end:%Y-%m-%d}")


def _certificates(pem: bytes) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def _names(certificate: x509.Certificate) -> list[str]:
    try:
        found = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    except x509.ExtensionNotFound:
        return []
    return found.value.get_values_for_type(x509.DNSName)


def _is_trusted(chain: list[x509.Certificate], bundle: bytes) -> bool:
    """Whether the bundle has a link of the chain, or the issuer of one.

    The library's own verifier holds certificates to the web's rules, which Kubernetes does not.
    """
    for link in chain:
        for authority in _certificates(bundle):
            with suppress(ValueError, TypeError, InvalidSignature):
                if link != authority:
                    link.verify_directly_issued_by(authority)
                return True
    return False
