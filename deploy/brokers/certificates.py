"""A pool's certificate authority, and the certificates that it signs for the brokers."""

import ipaddress
from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ..home import PoolError, write_private

_AUTHORITY_LIFE = timedelta(days=30 * 365)
_SERVER_LIFE = timedelta(days=2 * 365)
_CLOCK_SKEW = timedelta(days=1)


class TlsIdentity(NamedTuple):
    """A private key and its certificate, which are stored in one PEM file."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def read(cls, path: Path) -> Self:
        text = path.read_bytes()
        try:
            key = serialization.load_pem_private_key(text, None)
            if not isinstance(key, ec.EllipticCurvePrivateKey):
                raise ValueError("not an elliptic-curve key")
            return cls(key, x509.load_pem_x509_certificate(text))
        except (ValueError, TypeError) as error:
            raise PoolError(f"{path} is damaged ({error}). Restore it from a backup.") from None

    def write(self, path: Path) -> None:
        key = self.key.private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        write_private(path, key.decode() + to_pem([self.certificate]))


def to_pem(certificates: Sequence[x509.Certificate]) -> str:
    return "".join(each.public_bytes(serialization.Encoding.PEM).decode() for each in certificates)


def read_certificates(path: Path) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except ValueError:
        raise PoolError(f"{path} holds no certificate in PEM format.") from None


def new_authority(now: datetime) -> TlsIdentity:
    key = ec.generate_private_key(ec.SECP256R1())
    # A name of its own, so that another pool's certificates are not taken for damaged ones.
    name = _name(f"Kuntur authority {x509.random_serial_number():040x}")
    certificate = (
        _builder(name, key, now, _AUTHORITY_LIFE, is_authority=True)
        .issuer_name(name)
        .sign(key, hashes.SHA256())
    )
    return TlsIdentity(key, certificate)


def new_server(authority: TlsIdentity, hosts: Sequence[str], now: datetime) -> TlsIdentity:
    key = ec.generate_private_key(ec.SECP256R1())
    signer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    certificate = (
        _builder(_name("Kuntur brokers"), key, now, _SERVER_LIFE, is_authority=False)
        .issuer_name(authority.certificate.subject)
        .add_extension(signer, critical=False)
        .add_extension(x509.SubjectAlternativeName(map(_host, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority.key, hashes.SHA256())
    )
    return TlsIdentity(key, certificate)


def _builder(
    subject: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    now: datetime,
    life: timedelta,
    is_authority: bool,
) -> x509.CertificateBuilder:
    usage = x509.KeyUsage(
        digital_signature=not is_authority,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    constraints = x509.BasicConstraints(ca=is_authority, path_length=0 if is_authority else None)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + life)
        .add_extension(constraints, critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _host(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
