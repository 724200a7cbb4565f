"""Makes certificates such as a site's own authority gives out."""

from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec


def certify(folder, name, hosts=(), issuer=None, days=1):
    """Write NAME.crt and NAME.key. One with no hosts is an authority."""
    key, subject = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string(f"CN={name}"),
    )
    signer, signer_name, chain = issuer or (key, subject, b"")
    dates = [datetime.now(UTC) + timedelta(offset) for offset in (-9, days)]
    builder = x509.CertificateBuilder(signer_name, subject, key.public_key(), 1, *dates)
    builder = builder.add_extension(x509.BasicConstraints(not hosts, None), True)
    if hosts:
        builder = builder.add_extension(
            x509.SubjectAlternativeName(map(x509.DNSName, hosts)), False
        )
    chain = builder.sign(signer, hashes.SHA256()).public_bytes(pem.Encoding.PEM) + chain
    (folder / f"{name}.crt").write_bytes(chain.replace(b"\n", b"\r\n"))
    secret = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    (folder / f"{name}.key").write_bytes(secret)
    return key, subject, chain if issuer else b""
