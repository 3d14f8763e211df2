"""Checks that a file's content is a usable proxy or token. No message quotes any of it."""

import base64
import json
import re
import time
from typing import TYPE_CHECKING

from ..errors import KunturError
from .credentials import EXPIRATION, PROXY, CredentialKind

if TYPE_CHECKING:
    from cryptography import x509

MAX_BYTES = 2**16

_PROXY_CERT_INFO = "1.3.6.1.5.5.7.1.14"
_EMAIL = "1.2.840.113549.1.9.1"
_OLD_PROXY_NAMES = ("/CN=proxy", "/CN=limited proxy")


class UnusableCredentialError(KunturError):
    """A proxy or a token is damaged, or has expired."""


def check_credential(kind: CredentialKind, content: bytes, now: float) -> dict[str, str | int]:
    """Return the attributes that HTCondor gives a job with this credential."""
    if not content.strip():
        raise UnusableCredentialError("it is empty")
    if len(content) > MAX_BYTES:
        raise UnusableCredentialError(f"it has over {MAX_BYTES // 1024} KiB")
    expires, attributes = _read_proxy(content) if kind is PROXY else (_token_expiry(content), {})
    if expires is not None and expires <= now:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(max(expires, 0)))
        raise UnusableCredentialError(f"it expired at {when} UTC; renew it")
    return attributes


def _read_proxy(content: bytes) -> tuple[int, dict[str, str | int]]:
    from cryptography import x509  # slow to import

    try:
        chain = x509.load_pem_x509_certificates(content)
        person = next((each.subject for each in chain if not _is_proxy(each)), chain[-1].issuer)
        expires = int(min(each.not_valid_after_utc for each in chain).timestamp())
    except (ValueError, x509.InvalidVersion, x509.DuplicateExtension):
        raise UnusableCredentialError("it holds no X.509 certificate in PEM form") from None
    if not re.search(rb"-----END (RSA |EC )?PRIVATE KEY-----", content):
        raise UnusableCredentialError("it holds no private key, or one that needs a password")
    attributes: dict[str, str | int] = {EXPIRATION: expires, "x509userproxysubject": _line(person)}
    if addresses := [each.value for each in person if each.oid.dotted_string == _EMAIL]:
        attributes["x509UserProxyEmail"] = str(addresses[0])
    return expires, attributes


def _is_proxy(certificate: "x509.Certificate") -> bool:
    marked = any(each.oid.dotted_string == _PROXY_CERT_INFO for each in certificate.extensions)
    return marked or _line(certificate.subject).endswith(_OLD_PROXY_NAMES)


def _line(name: "x509.Name") -> str:
    """As the grid's tools print it: /DC=org/O=Lab/CN=Ann."""
    parts = (f"/{each.rfc4514_attribute_name}={each.value!s}" for each in name)
    return "".join(parts).replace(f"/{_EMAIL}=", "/emailAddress=")


def _token_expiry(content: bytes) -> int | None:
    """The `exp` of a JSON Web Token. Any other token is opaque, and only its server can judge."""
    try:
        _, claims, _ = content.strip().split(b".")
        return int(json.loads(base64.urlsafe_b64decode(claims + b"=="))["exp"])
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
