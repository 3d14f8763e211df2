"""Brokers' URLs, and what TLS refuses."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from redis import exceptions
from support.replicated import SentinelRedis, Services

from kuntur.deploy.brokers.programs import find_programs
from kuntur.shared.brokers.amqp_link import amqp_parameters
from kuntur.shared.brokers.credentials import BadUrlError, BrokerUrl, HostPort
from kuntur.shared.brokers.redis_link import connect_redis
from kuntur.shared.config.settings.master import BROKER_SOURCE
from kuntur.shared.errors import KunturError


def test_several_hosts_with_default_ports():
    url = BrokerUrl.parse("AMQPS://me%40x:p%2Fw@one,[::1]:7, Two.example:9/%2F\r\n")
    assert (url.user, url.password, url.path, url.uses_tls) == ("me@x", "p/w", "/", True)
    assert url.servers == (("one", 5671), ("::1", 7), ("two.example", 9))


def test_each_node_of_a_cluster_must_prove_its_own_name():
    nodes = amqp_parameters("amqps://me:secret@one,two/pool")
    assert [node.ssl_options.server_hostname for node in nodes] == ["one", "two"]
    assert all(node.ssl_options.context.check_hostname for node in nodes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("http://me:secret@host", "SCHEME one of"),
        ("redis://me:secret@one,two", r"redis\+sentinel://"),
        ("redis://me:secret@host/pool", "database's number"),
        ("rediss://me:secret@host?ssl_cert_reqs=none", "no option 'ssl_cert_reqs'"),
        ("redis+sentinel://me:secret@host", "service's name"),
        ("amqp://me:secret/x@host", "%2F"),
        ("amqp://me:secret@host,", "HOST:PORT"),
        ("amqp://me:secret@host:99999", "HOST:PORT"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(text, cause):
    with pytest.raises(BadUrlError, match=cause) as refusal:
        BrokerUrl.parse(text)
    assert "secret" not in str(refusal.value)


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.text(), st.text(), st.text(min_size=1), st.text(min_size=1))
def test_any_login_survives_being_written(user, password, service, option):
    servers = (HostPort("one", 1), HostPort("::1", 2))
    url = BrokerUrl("redis+sentinel", user, password, servers, service, {"sentinel_user": option})
    assert BrokerUrl.parse(str(url)) == url


def test_a_missing_authority_is_named():
    with pytest.raises(KunturError, match=r"authority's certificate /nowhere\.pem"):
        connect_redis("rediss://127.0.0.1:1", "/nowhere.pem")


def test_redis_must_have_the_name_asked_for_and_the_pools_signature(tmp_path):
    async def ping(url, authority):
        async with connect_redis(url, str(authority)) as redis:
            return await redis.ping()

    (tmp_path / "other").mkdir()
    with Services(tmp_path) as services, Services(tmp_path / "other") as others:
        servers = SentinelRedis(services, find_programs(BROKER_SOURCE.default, False, print).redis)
        direct = f"rediss://{services.login}@127.0.0.1:{servers.primary}"
        for url in (direct, servers.url):
            assert asyncio.run(ping(url, services.authority))
            misnamed = url.replace("127.0.0.1", "localhost")
            for wrong in ((misnamed, services.authority), (url, others.authority), (url, "")):
                with pytest.raises(exceptions.ConnectionError, match="CERTIFICATE_VERIFY_FAILED"):
                    asyncio.run(ping(*wrong))
