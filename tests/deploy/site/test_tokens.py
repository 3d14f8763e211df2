"""Join tokens as people pass them on, and the seal on what they fetch."""

import asyncio
import base64
import zlib

import pytest
import redis
from cryptography.fernet import Fernet
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from kuntur.deploy.brokers.accounts import new_account, new_accounts
from kuntur.deploy.brokers.redis import RedisAccounts
from kuntur.deploy.home import PoolError
from kuntur.deploy.site.enrolment import ENROL, JoinGrant, JoinToken, objection_to_joining
from kuntur.deploy.site.records import HostRecord, Roster, SharedToken
from kuntur.shared.brokers.credentials import BrokerUrl, Credentials
from kuntur.shared.job.flocking import guest_schedd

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


@pytest.mark.parametrize(
    ("name", "pattern", "cause"),
    [
        ("W1.lab", "*", "already has a host named w1.lab"),
        ("w1", "*", "already has a host named w1.lab"),
        ("admin.lab", "*", ""),
        (guest_schedd("desk"), "*", "cannot be called"),
        ("slot1@w1.lab", "*", "cannot be called"),
        ("Gone.lab", "*", "was revoked"),
        ("login.lab", "w*", "for hosts named w*"),
        ("w2.lab", "w?", ""),
    ],
)
def test_a_token_for_many_admits_only_new_names_that_it_is_for(name, pattern, cause):
    roster = Roster(None, new_accounts(["w1.lab"], ["cm.lab"]))
    token = SharedToken("token-1", ["machine"], 0, 2, pattern, ["w1.lab"], ["gone.lab"])
    objection = objection_to_joining(name, token, roster)
    assert cause in objection if cause else objection == ""


@pytest.mark.parametrize(
    "command",
    [
        "PSUBSCRIBE enrol:token-1:requests",
        "PUBLISH enrol:token-2:requests x",
        "SCAN 0",
        "GETDEL enrol:token-1:answer:1",
        "SET enrol:token-1:answer:1 x",
        "GET join:w1:grant",
        "GET master:w1:settings",
    ],
)
def test_a_token_for_many_can_only_ask_and_fetch_its_answer(brokers, command):
    account = new_account(ENROL, "token-1")
    admin = brokers.admin.collector
    accounts = RedisAccounts(admin, "", save=False)
    asyncio.run(accounts.change([], [account]))
    url = BrokerUrl.parse(admin)._replace(user=account.user, password=account.password)
    try:
        with redis.Redis.from_url(str(url), protocol=2) as client:
            assert client.get("enrol:token-1:answer:1") is None
            with pytest.raises(redis.exceptions.NoPermissionError):
                client.execute_command(*command.split())
    finally:
        asyncio.run(accounts.change([account], []))
