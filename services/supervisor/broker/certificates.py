"""A shared pool's own certificate authority, and the certificate of each of its brokers."""

import ipaddress
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from roost.protocol.addresses import BROKER_NAME

# Trust ends by revocation, never by date: a wrong clock must not shut a machine out.
_FROM, _UNTIL = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
_AUTHORITY = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Roost pool")])
_PEM = serialization.Encoding.PEM


def make_authority() -> tuple[str, str]:
    """The certificate and its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    signs_only_certificates = x509.KeyUsage(False, False, False, False, False, True, False, False, False)
    certificate = (
        _builder(_AUTHORITY, key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(signs_only_certificates, critical=True)
        .sign(key, hashes.SHA256())
    )
    return certificate.public_bytes(_PEM).decode(), _key_text(key)


def issue(authority_key: str, hosts: list[str]) -> tuple[str, str]:
    """A broker's certificate and key. Brokers check each other's by the `hosts` they dial."""
    signer = serialization.load_pem_private_key(authority_key.encode(), None)
    assert isinstance(signer, ec.EllipticCurvePrivateKey)
    key = ec.generate_private_key(ec.SECP256R1())
    uses = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
    certificate = (
        _builder(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, BROKER_NAME)]), key)
        .add_extension(x509.SubjectAlternativeName(map(_name, [BROKER_NAME, *hosts])), critical=False)
        .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False
        )
        .sign(signer, hashes.SHA256())
    )
    return certificate.public_bytes(_PEM).decode(), _key_text(key)


def _builder(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    builder = x509.CertificateBuilder(
        _AUTHORITY, subject, key.public_key(), x509.random_serial_number(), _FROM, _UNTIL
    )
    return builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _key_text(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()
