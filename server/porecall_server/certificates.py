"""The certificate that a server presents: one of its own making, or the site's."""

import re
import ssl
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding

from porecall.access_file import Trust
from porecall.errors import UsageError

_OWN_NAME = "porecall"
#: Valid for a machine whose clock has been reset, and by RFC 5280 with no end.
_ALWAYS = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


@dataclass(frozen=True)
class Identity:
    chain: bytes
    key: bytes = field(repr=False)
    #: What an access file must say for a client to accept this chain.
    trust: Trust
    #: The same chain and key, for Python's own servers.
    context: ssl.SSLContext


def make_own() -> bytes:
    """A new key and its self-signed certificate, as one PEM file."""
    key = ec.generate_private_key(ec.SECP256R1())
    serial = x509.random_serial_number()
    # Tools that are given several certificates tell them apart by subject.
    subject = x509.Name.from_rfc4514_string(f"CN={_OWN_NAME} {serial:x}")
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), serial, *_ALWAYS)
    for extension, critical in (
        (x509.SubjectAlternativeName([x509.DNSName(_OWN_NAME)]), False),
        (x509.BasicConstraints(ca=False, path_length=None), True),
    ):
        builder = builder.add_extension(extension, critical)
    return _key_pem(key) + _pem([builder.sign(key, hashes.SHA256())])


def load(
    chain_file: Path, key_file: Path | None = None, ca_file: Path | None = None, name: str = ""
) -> Identity:
    """Refuses what clients would. It keeps to `name` if the certificate still bears it."""
    key_file = key_file or chain_file
    chain, key = _certificates(chain_file), _key(key_file)
    if key.public_key() != chain[0].public_key():
        raise UsageError(f"{key_file} is not the key of the first certificate in {chain_file}")
    if not (names := _names(chain[0])):
        raise UsageError(f"the certificate in {chain_file} has no subjectAltName")
    roots = _roots(ca_file) if ca_file else _pem(chain[-1:])
    trust = Trust(name if name in names else names[0], roots.decode())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(chain_file, key_file)
        _shake_hands(context, trust)
    except ssl.SSLError as error:
        cause = getattr(error, "verify_message", error.reason)
        advice = "; give its root authority's certificate with --tls-ca" * ("issuer" in str(cause))
        raise UsageError(f"clients would refuse {chain_file}: {cause}{advice}") from None
    return Identity(_pem(chain), _key_pem(key), trust, context)


def _certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise UsageError(f"{path} holds no whole certificate in PEM format") from None


def _roots(path: Path) -> bytes:
    """Unparsed, since `cryptography` objects to some old roots in the public bundle."""
    block = rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----"
    if not (roots := re.findall(block, path.read_bytes())):
        raise UsageError(f"{path} holds no whole certificate in PEM format")
    return b"\n".join([*roots, b""]).replace(b"\r", b"")


def _key(path: Path) -> rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except (ValueError, TypeError):
        raise UsageError(f"{path} holds no unencrypted private key in PEM format") from None
    if isinstance(key, rsa.RSAPrivateKey) or (
        isinstance(key, ec.EllipticCurvePrivateKey)
        and isinstance(key.curve, ec.SECP256R1 | ec.SECP384R1)
    ):
        return key
    raise UsageError(f"the key in {path} must be RSA, P-256 or P-384")


def _names(certificate: x509.Certificate) -> list[str]:
    with suppress(x509.ExtensionNotFound):
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        hosts = [host.replace("*", _OWN_NAME) for host in names.get_values_for_type(x509.DNSName)]
        return [*hosts, *map(str, names.get_values_for_type(x509.IPAddress))]
    return []


def _shake_hands(context: ssl.SSLContext, trust: Trust) -> None:
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trust.context().wrap_bio(down, up, server_hostname=trust.name)
    server = context.wrap_bio(up, down, server_side=True)
    for side in client, server, client, server:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()


def _pem(certificates: list[x509.Certificate]) -> bytes:
    return b"".join(certificate.public_bytes(Encoding.PEM) for certificate in certificates)


def _key_pem(key: PrivateKeyTypes) -> bytes:
    layout, plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(Encoding.PEM, layout, plain)
