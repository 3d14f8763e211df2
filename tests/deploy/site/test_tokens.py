"""Join tokens as people pass them on, and the seal on what they fetch."""

import base64
import zlib

import pytest
from cryptography.fernet import Fernet
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from kuntur.deploy.home import PoolError
from kuntur.deploy.site.enrolment import JoinGrant, JoinToken
from kuntur.deploy.site.records import HostRecord
from kuntur.shared.brokers.credentials import Credentials

KEY = Fernet.generate_key().decode()
TOKEN = JoinToken("w1", "rediss://join.w1:secret@cm:9630", "PEM\n" * 9, KEY, 1_800_000_000)
TEXT = str(TOKEN)
GRANT = JoinGrant(
    HostRecord("w1", ["machine"], "cm", "lab"),
    {"machine.w1": Credentials("w1", "amqps://:hush@cm", "")},
)


@pytest.mark.parametrize(
    "text", [TEXT, f"\ufeff {TEXT}\r\n\r\n", f"{TEXT[:70]}\n  {TEXT[70:140]}\r\n{TEXT[140:]}"]
)
def test_a_token_survives_mail_and_editors(text):
    assert JoinToken.parse(text) == TOKEN


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, len(TEXT) - 1), st.integers(1, 500), st.text(max_size=3))
def test_a_damaged_token_is_refused_and_never_misread(start, length, filler):
    try:
        assert JoinToken.parse(TEXT[:start] + filler + TEXT[start + length :]) == TOKEN
    except PoolError as error:
        assert "token" in str(error)


def test_a_token_cannot_unpack_to_any_size():
    bomb = base64.urlsafe_b64encode(zlib.compress(b" " * 2**24)).decode()
    with pytest.raises(PoolError, match="damaged"):
        JoinToken.parse(f"kuntur1_{bomb}")


def test_only_its_own_token_opens_a_grant():
    sealed = TOKEN.seal(GRANT)
    assert b"hush" not in base64.urlsafe_b64decode(sealed)
    assert TOKEN.unseal(sealed) == GRANT
    with pytest.raises(PoolError, match="does not belong"):
        replace(TOKEN, key=Fernet.generate_key().decode()).unseal(sealed)
