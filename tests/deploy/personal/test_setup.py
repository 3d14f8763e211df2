"""The pool's condor_config, and finding the brokers' programs."""

from pathlib import Path

import pytest

import kuntur
from kuntur.deploy.brokers import conda
from kuntur.deploy.brokers.programs import find_programs, find_rabbitmq, find_redis
from kuntur.deploy.home import PoolError
from kuntur.deploy.personal.lifecycle import UpOptions, config_text
from kuntur.shared.config import config_from_text, load_config


def script(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("choices", "sizes"),
    [
        (UpOptions(), ["8", "9000"]),
        (UpOptions(workers=3), ["2", "3000"]),
        (UpOptions(workers=9), ["1", "1000"]),
        (UpOptions(cpus=16, memory=5, workers=3), ["16", "5"]),
    ],
)
def test_workers_share_the_host_unless_sizes_are_given(choices, sizes):
    config = config_from_text(config_text(choices, 8, 9000, ""))
    assert [config.lookup("NUM_CPUS"), config.lookup("MEMORY")] == sizes


def test_lines_added_at_the_end_are_kept():
    edited = config_text(UpOptions(cpus=1), 8, 9000, "") + "MINE = 1\n"
    config = config_from_text(config_text(UpOptions(cpus=2), 8, 9000, edited))
    assert (config.lookup("NUM_CPUS"), config.lookup("MINE")) == ("2", "1")


@pytest.mark.parametrize("name", ["a\nSTART = false", "touch x |", "$(HOME)", "a\\"])
def test_a_path_that_would_be_read_as_syntax_is_refused(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(PoolError, match="path cannot have"):
        config_text(UpOptions(config=str(tmp_path / name)), 1, 1, "")


def test_one_worker_has_the_hosts_name():
    assert UpOptions().machines("h.org") == ["h.org"]
    assert UpOptions(workers=2).machines("h.org") == ["worker1.h.org", "worker2.h.org"]


@pytest.mark.parametrize(("version", "fits"), [("6.2.14", False), ("7.0.15", True), ("10.0", True)])
def test_an_old_redis_is_passed_over(tmp_path, version, fits):
    script(tmp_path / "redis-server", f"echo Redis server v={version} sha=0")
    script(tmp_path / "redis-cli")
    assert bool(find_redis(str(tmp_path))) == fits


@pytest.mark.parametrize(("version", "fits"), [("3.9.27", False), ("3.10.8", True), ("4.2", True)])
def test_rabbitmq_is_found_behind_its_wrapper(tmp_path, version, fits):
    real = tmp_path / "lib/rabbitmq/bin/rabbitmq-server"
    for path in (real, tmp_path / "sbin/rabbitmq-server", tmp_path / "sbin/erl"):
        script(path)
    (tmp_path / f"lib/rabbitmq/plugins/rabbit_common-{version}").mkdir(parents=True)
    found = find_rabbitmq(str(tmp_path / "sbin"))
    assert (found and found.server) == (str(real) if fits else None)


def test_installed_means_nothing_is_fetched(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PoolError, match=r"no Redis 7\.0 or later"):
        find_programs("installed", False, pytest.fail)


def test_a_cache_that_rabbitmq_cannot_run_from_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    with pytest.raises(PoolError, match="XDG_CACHE_HOME"):
        conda.installed_brokers(pytest.fail)


def test_the_example_configuration_is_valid_and_all_in_use():
    config = load_config(Path(kuntur.__file__).parent / "deploy/condor_config.example", environ={})
    config.check()
    assert config.warnings == []


def test_a_host_fetches_the_rattler_that_was_tested():
    requirements = Path(__file__).parents[3] / "requirements.txt"
    assert conda.RATTLER in requirements.read_text().split()
