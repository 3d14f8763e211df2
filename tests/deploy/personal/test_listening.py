"""The address that `kuntur up --listen` takes."""

import pytest

from kuntur.deploy.home import Home, PoolError
from kuntur.deploy.personal.lifecycle import UpOptions
from kuntur.deploy.personal.listening import ListenAddress, hosting_of


@pytest.mark.parametrize(
    ("typed", "name", "port", "addresses"),
    [
        ("127.0.0.2:9700", "127.0.0.2", 9700, ("127.0.0.1", "127.0.0.2")),
        (" LocalHost ", "localhost", 0, ("127.0.0.1",)),
        ("0.0.0.0", "own.name", 0, ()),
    ],
)
def test_an_address_gives_the_workers_a_name_and_the_brokers_their_places(
    tmp_path, typed, name, port, addresses
):
    listen = ListenAddress.resolve(typed, "own.name")
    assert (listen.name, listen.port) == (name, port)
    assert hosting_of(Home(tmp_path), listen).addresses == addresses


@pytest.mark.parametrize("typed", ["a b", "localhost:65535", "http://localhost", "x\nbind *"])
def test_nonsense_is_refused(typed):
    with pytest.raises(PoolError, match="HOST:PORT"):
        ListenAddress.resolve(typed, "own.name")


def test_a_pool_may_have_no_worker_of_its_own():
    assert UpOptions(workers=2).updated(UpOptions(workers=0)).machines("host") == []
