"""Grid proxies and bearer tokens, made for a test."""

import base64
import json
import time
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

SUBJECT = "/DC=org/O=Lab/CN=Ann"


def make_proxy(expires):
    """A proxy's certificate, its key, and the person's certificate, which lasts longer."""
    key = ec.generate_private_key(ec.SECP256R1())
    person, proxy = (
        x509.Name.from_rfc4514_string(f"{more}CN=Ann,O=Lab,DC=org") for more in ("", "CN=123,")
    )

    def draft(name, end):
        times = (datetime.fromtimestamp(each, UTC) for each in (0, end))
        return x509.CertificateBuilder(person, name, key.public_key(), 1, *times)

    mark = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.3.6.1.5.5.7.1.14"), b"0\0")
    drafts = draft(proxy, expires).add_extension(mark, True), draft(person, expires + 10**6)
    first, second = (each.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM) for each in drafts)
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return (first + secret + second).decode()


def make_token(seconds_left):
    claims = json.dumps({"exp": time.time() + seconds_left}).encode()
    return f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln\n"
