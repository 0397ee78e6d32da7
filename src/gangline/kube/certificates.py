"""Fresh certificates and keys. An authority's key is never written down."""

import logging
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from gangline.errors import InputError

log = logging.getLogger(__name__)

SECRET_KEYS = ("tls.crt", "tls.key", "ca.crt")


class Pair(NamedTuple):
    """A certificate and its private key, in PEM."""

    certificate: bytes
    key: bytes


class Authority:
    """A self-signed certificate authority, which issues server and client certificates."""

    def __init__(self, name: str) -> None:
        self._key = new_key()
        self._name = _name(name)
        public = self._key.public_key()
        usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
        self.certificate = self._sign(
            self._builder(self._name, public)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
        )

    def server(self, *hosts: str) -> Pair:
        names = [*map(_alternative_name, hosts)]
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        return self._issue(_name("server"), purpose, x509.SubjectAlternativeName(names))

    def administrator(self) -> Pair:
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._issue(_name("admin", "system:masters"), purpose)

    def _issue(self, subject: x509.Name, *extensions: x509.ExtensionType) -> Pair:
        key = new_key()
        builder = self._builder(subject, key.public_key())
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, issuer):
            builder = builder.add_extension(extension, critical=False)
        return Pair(self._sign(builder), key_bytes(key))

    def _builder(
        self, subject: x509.Name, key: ec.EllipticCurvePublicKey
    ) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key)
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=3650))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
        )

    def _sign(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def new_secret(host: str) -> dict[str, bytes]:
    """The files of a TLS Secret for a server, under an authority of its own."""
    authority = Authority("gangline")
    return dict(zip(SECRET_KEYS, (*authority.server(host), authority.certificate), strict=True))


def tls_in(folder: Path) -> tuple[ssl.SSLContext, bytes]:
    """A server's context, and its authority's certificate, from the files of a TLS Secret."""
    try:
        mounted = _MountedSecret(folder)
    except OSError as error:
        raise InputError(f"{folder} needs tls.crt, tls.key and ca.crt: {error}") from error
    tls = mounted.tls
    tls.sni_callback = mounted.on_handshake
    return tls, mounted.authority


class _MountedSecret:
    """Follows the files of a TLS Secret, which cert-manager renews under a running server."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._versions = self._stat()
        self.authority = (folder / "ca.crt").read_bytes()
        self.tls = self._load()

    def on_handshake(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        try:
            if (versions := self._stat()) != self._versions:
                self._versions = versions
                # Callers were told to trust the first authority, and would refuse another's.
                if (self._folder / "ca.crt").read_bytes() == self.authority:
                    self.tls = self._load()
                else:
                    log.warning("%s has a new authority; restart to use it", self._folder)
        except OSError as error:
            log.warning("cannot read the new certificate in %s: %s", self._folder, error)
        connection.context = self.tls

    def _stat(self) -> list[int]:
        return [(self._folder / name).stat().st_mtime_ns for name in SECRET_KEYS]

    def _load(self) -> ssl.SSLContext:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self._folder / "tls.crt", self._folder / "tls.key")
        return tls


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_bytes(key: ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


def ssh_keys() -> tuple[str, str]:
    """A new pair of SSH keys: the private one, and the public one."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    return key_bytes(key).decode(), public.decode() + "\n"


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _name(common: str, group: str | None = None) -> x509.Name:
    groups = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, group)] if group else []
    return x509.Name([*groups, x509.NameAttribute(NameOID.COMMON_NAME, common)])
