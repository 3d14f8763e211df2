"""The brokers that a central manager runs itself, and the pool's certificate authority."""

import ipaddress
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ...shared.brokers.credentials import BrokerUrl
from ...shared.config.settings.master import BROKER_SOURCE
from ..brokers.accounts import BrokerAccount
from ..brokers.programs import LOOPBACK, BrokerPrograms, Hosting, find_programs
from ..brokers.rabbitmq import ManagementApi, RabbitServer
from ..brokers.redis import RedisServer
from ..home import (
    ADMIN,
    BROKER_USER,
    CONDA_CACHE,
    PoolError,
    Say,
    SiteHome,
    readable_by_all,
    write_private,
)
from ..master.control import live_status, restart_brokers
from .records import HostRecord, Roster, SiteBrokers

RENEW_WITHIN = timedelta(days=90)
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


@contextmanager
def authority_file(pem: str) -> Iterator[str]:
    """The path of a temporary file with these certificates, for clients that take only a path."""
    with tempfile.NamedTemporaryFile("w", suffix=".pem") as file:
        file.write(pem)
        file.flush()
        yield file.name


def programs_for(home: SiteHome, brokers: SiteBrokers, say: Say) -> BrokerPrograms:
    """Find the brokers' programs. They are not stored, since an upgrade moves them."""
    source = home.load_config()[BROKER_SOURCE]
    with readable_by_all():
        return find_programs(source, brokers.redis_from_conda, say, CONDA_CACHE)


def servers_of(home: SiteHome, brokers: SiteBrokers, say: Say) -> list[RedisServer | RabbitServer]:
    if not brokers.own:
        return []
    programs = programs_for(home, brokers, say)
    hosting = Hosting(BROKER_USER, home.identity)
    servers: list[RedisServer | RabbitServer] = []
    if brokers.own_redis:
        redis = RedisServer(
            home.redis,
            programs.redis.server,
            hosting,
            brokers.redis,
            str(home.trusted),
            lambda: Roster.read(home).accounts,
        )
        servers.append(redis)
    if brokers.own_rabbitmq:
        url = BrokerUrl.parse(brokers.rabbitmq)
        admin = BrokerAccount(url.user, ADMIN, ADMIN, url.password)
        api = ManagementApi(admin, urlsplit(brokers.rabbitmq_api[0]).port or 0)
        port = url.servers[0].port
        servers.append(RabbitServer(home.rabbitmq, programs.rabbitmq, hosting, port, api))
    return servers


def renew_certificate(home: SiteHome, force: bool = False) -> TlsIdentity:
    """The brokers' identity, made anew if it is missing or near its end."""
    now = datetime.now(UTC)
    if not force and home.identity.exists():
        identity = TlsIdentity.read(home.identity)
        if identity.certificate.not_valid_after_utc - now > RENEW_WITHIN:
            return identity
    identity = new_server(
        TlsIdentity.read(home.authority), [HostRecord.read(home).name, LOOPBACK], now
    )
    identity.write(home.identity)
    return identity


def renew_brokers(home: SiteHome, say: Say) -> datetime:
    """Give the brokers a new certificate, and restart them. Returns when it expires."""
    own = Roster.read(home).brokers.own
    if not own:
        raise PoolError("This pool's brokers are not its own. Renew their certificates there.")
    with home.changing(say):
        identity = renew_certificate(home, force=True)
        for kind in own:
            Hosting(BROKER_USER, home.identity).prepare(home.path / kind)
    if live_status(home):
        # Nobody can log in to a broker whose certificate has expired, and ask it to reload.
        say("Restarting the brokers. Jobs keep running.")
        restart_brokers(home, own)
    return identity.certificate.not_valid_after_utc
