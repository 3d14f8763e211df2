"""Which packages go to a borrowed host as they are installed, and which must be fetched."""

import msgspec
import pytest
from msgspec.structs import replace

from kuntur.deploy.borrowed.ssh.bootstrap import describe_host
from kuntur.deploy.borrowed.ssh.bundle import Bundle, HostPlatform, choose_packages
from kuntur.deploy.home import PoolError

HERE = msgspec.convert(describe_host(), HostPlatform)


def chosen(host):
    installed, to_fetch = choose_packages(host)
    return {each.name.lower() for each in installed}, {each.split("=")[0] for each in to_fetch}


def test_a_host_with_the_same_python_needs_nothing_fetched():
    # Not even one whose Python is of an earlier patch release, as Debian 12's is.
    installed, to_fetch = chosen(replace(HERE, python=(*HERE.python[:2], 0)))
    assert to_fetch == set()
    assert {"msgspec", "hiredis", "cffi"} <= installed  # itself, an extra, and another's need
    assert installed.isdisjoint({"pip", "uv", "uvicorn", "pytest"})


@pytest.mark.parametrize(
    "change",
    [
        {"python": (3, 30, 0), "abi": "cp330"},
        {"machine": "s390x"},
        {"glibc": None},
        {"glibc": (2, 4)},
    ],
)
def test_only_compiled_packages_are_fetched_for_another_kind_of_host(change):
    installed, to_fetch = chosen(replace(HERE, **change))
    assert "msgspec" in to_fetch
    assert "pika" in installed


@pytest.mark.slow
def test_packages_that_cannot_be_fetched_are_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(PoolError, match=r"(?s)on s390x .* could not fetch .*msgspec==.*--python"):
        Bundle(replace(HERE, machine="s390x")).digest()
    assert list((tmp_path / "kuntur/wheels").iterdir()) == []


def test_another_system_is_refused():
    with pytest.raises(PoolError, match="needs Linux and CPython, and the host has darwin"):
        Bundle(replace(HERE, system="darwin cpython"))
