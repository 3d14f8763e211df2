"""What the options of `kuntur setup` come to, and the files that follow from them."""

import socket

import pytest

from kuntur.deploy.brokers.accounts import new_account
from kuntur.deploy.home import PoolError, SiteHome
from kuntur.deploy.site.host import config_text, install_host, unit_text
from kuntur.deploy.site.records import HostRecord
from kuntur.deploy.site.setup import (
    SetupOptions,
    first_brokers,
    manager_host,
    set_up,
    updated_brokers,
)
from kuntur.shared.config import config_from_text, detected, load_config, loading

REDIS = "rediss://boss:hush@r:1"
RABBITMQ = "amqps://boss:hush@q1,q2"


def brokers(**options):
    return first_brokers(SetupOptions(**options), "cm", new_account("admin"))


def test_either_broker_may_be_an_existing_one():
    assert brokers().own == {"redis", "rabbitmq"}
    mixed = brokers(rabbitmq=RABBITMQ, authority="ca.pem", port=7000)
    assert mixed.own == {"redis"}
    assert mixed.redis.endswith("@cm:7000")
    assert mixed.rabbitmq == "amqps://boss:hush@q1:5671,q2:5671/kuntur"
    assert mixed.rabbitmq_api == ["https://q1:15671", "https://q2:15671"]


def test_a_new_password_keeps_the_management_address():
    first = brokers(rabbitmq=RABBITMQ, rabbitmq_api=("https://api:1",), authority="ca.pem")
    later = updated_brokers(first, SetupOptions(rabbitmq=RABBITMQ.replace("hush", "new")))
    assert ":new@" in later.rabbitmq
    assert later.rabbitmq_api == ["https://api:1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"redis": "redis://boss:hush@r"}, "TLS"),
        ({"rabbitmq": "amqp://boss:hush@q"}, "TLS"),
        ({"redis": RABBITMQ}, "rediss://"),
        ({"redis": "rediss://r"}, "administrator"),
        ({"redis": f"{REDIS}/3"}, "database 0"),
        ({"redis": "hush"}, "--redis: "),
        ({"redis": REDIS, "authority": None}, "--authority"),
        ({"rabbitmq": RABBITMQ, "rabbitmq_api": ("http://q1:15672",)}, "https://"),
        ({"rabbitmq": RABBITMQ, "rabbitmq_api": ("https://q1:port",)}, "https://"),
    ],
)
def test_a_bad_url_is_refused_without_showing_its_password(options, message):
    with pytest.raises(PoolError, match=message) as refusal:
        brokers(**{"authority": "ca.pem", **options})
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("asked", [SetupOptions(port=7000), SetupOptions(redis=REDIS)])
def test_what_other_hosts_rely_on_cannot_change(asked):
    with pytest.raises(PoolError):
        updated_brokers(brokers(), asked)


@pytest.mark.parametrize(
    ("name", "domain"), [("cm.lab.example", "lab.example"), ("cm", "cm"), ("10.0.0.1", "10.0.0.1")]
)
def test_the_uid_domain_follows_the_name(name, domain):
    assert manager_host(None, SetupOptions(name=name)).uid_domain == domain


@pytest.mark.parametrize(
    ("own", "canonical", "name"),
    [("cm", "cm.lab", "cm.lab"), ("cm.lab", "localhost", "cm.lab"), ("localhost", "localhost", "")],
)
def test_the_manager_does_not_name_itself_localhost(monkeypatch, own, canonical, name):
    monkeypatch.setattr(socket, "gethostname", lambda: own)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, canonical, ())])
    if name:
        assert manager_host(None, SetupOptions()).name == name
    else:
        with pytest.raises(PoolError, match="--name"):
            manager_host(None, SetupOptions())


def test_a_port_in_use_is_refused_before_any_choice_is_kept(tmp_path):
    home = SiteHome(tmp_path / "state", tmp_path / "condor_config")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(PoolError, match="--port"):
        set_up(home, SetupOptions(name="127.0.0.1", port=taken.getsockname()[1]), print)
    assert not home.host.exists()


def test_a_second_run_keeps_earlier_choices():
    first = manager_host(None, SetupOptions(name="cm", uid_domain="lab", worker=True))
    assert manager_host(first, SetupOptions()) == first
    assert "machine" not in manager_host(first, SetupOptions(worker=False)).roles
    with pytest.raises(PoolError, match="cannot change"):
        manager_host(first, SetupOptions(name="other"))


def test_names_cannot_become_settings():
    host = HostRecord("w1", ["machine"], "cm", "lab")
    config = config_from_text(config_text(SiteHome(), host))
    assert [config.lookup(name) for name in ("SHARED_POOL", "SCHEDD_NAME")] == ["true", "w1"]
    with pytest.raises(PoolError):
        config_text(SiteHome(), HostRecord("w1", ["machine"], "cm", "lab\nSTART = false"))


def test_someone_elses_configuration_is_left_alone(tmp_path):
    home = SiteHome(tmp_path / "state", tmp_path / "condor_config")
    home.config.write_text("START = false\n")
    with pytest.raises(PoolError, match=r"config\.d"):
        install_host(home, HostRecord("s2", ["submit"], "cm", "lab"), print)
    assert home.config.read_text() == "START = false\n"


def test_the_unit_names_the_running_program():
    text = unit_text("/opt/kuntur/bin/kuntur")
    assert "ExecStart=/opt/kuntur/bin/kuntur master\n" in text
    assert "/usr/local" not in text
    with pytest.raises(PoolError):
        unit_text("/opt/my $tools/kuntur")


def test_commands_mean_the_shared_pool_unless_a_personal_one_is_named_or_up(tmp_path, monkeypatch):
    site, personal = tmp_path / "site", tmp_path / "kuntur"
    site.write_text("WHOSE = site\n")
    personal.mkdir()
    (personal / "condor_config").write_text("WHOSE = mine\n")
    for module in (detected, loading):
        monkeypatch.setattr(module, "SITE_CONFIG", site)

    def whose(**more):
        return load_config(environ={"XDG_STATE_HOME": str(tmp_path), **more}).lookup("WHOSE")

    assert (whose(), whose(KUNTUR_HOME=str(personal))) == ("site", "mine")
    (personal / "master.json").touch()
    assert whose() == "mine"
