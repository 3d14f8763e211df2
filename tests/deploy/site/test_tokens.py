"""Join tokens as people pass them on, and the seal on what they fetch."""

import base64
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from kuntur.cli.pool.home import PoolError
from kuntur.cli.site.records import Host
from kuntur.cli.site.tokens import Grant, Token, new_key
from kuntur.shared.brokers.credentials import Credentials

TOKEN = Token("w1", "rediss://join.w1:secret@cm:9630", "PEM\n" * 9, new_key(), 1_800_000_000)
TEXT = str(TOKEN)
GRANT = Grant(
    Host("w1", ["machine"], "cm", "lab"), {"machine.w1": Credentials("w1", "amqps://:hush@cm", "")}
)


@pytest.mark.parametrize(
    "text", [TEXT, f"\ufeff {TEXT}\r\n\r\n", f"{TEXT[:70]}\n  {TEXT[70:140]}\r\n{TEXT[140:]}"]
)
def test_a_token_survives_mail_and_editors(text):
    assert Token.parse(text) == TOKEN


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.integers(0, len(TEXT) - 1), st.integers(1, 500), st.text(max_size=3))
def test_a_damaged_token_is_refused_and_never_misread(start, length, filler):
    try:
        assert Token.parse(TEXT[:start] + filler + TEXT[start + length :]) == TOKEN
    except PoolError as error:
        assert "token" in str(error)


def test_a_token_cannot_unpack_to_any_size():
    bomb = base64.urlsafe_b64encode(zlib.compress(b" " * 2**24)).decode()
    with pytest.raises(PoolError, match="damaged"):
        Token.parse(f"kuntur1_{bomb}")


def test_only_its_own_token_opens_a_grant():
    sealed = TOKEN.seal(GRANT)
    assert b"hush" not in base64.urlsafe_b64decode(sealed)
    assert TOKEN.unseal(sealed) == GRANT
    with pytest.raises(PoolError, match="does not belong"):
        replace(TOKEN, key=new_key()).unseal(sealed)
