import pytest
from support.guest import Guest


def pytest_collection_modifyitems(items):
    """Booting and setting up count towards a module's first test."""
    for item in items:
        if "guest" in item.fixturenames:
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="module")
def guest():
    """A guest in which nothing is set up. Each module gets a fresh one."""
    fresh = Guest()
    fresh.reset()
    yield fresh
    fresh.reset()


@pytest.fixture(scope="module")
def site(guest):
    """The guest, as the only host of a shared pool. It offers four cores."""
    guest.shell("""
        mkdir -p /etc/kuntur/config.d
        echo 'NUM_CPUS = 4' >/etc/kuntur/config.d/10-tests.conf
        kuntur setup --worker || systemctl is-active kuntur  # a slow guest outlasts its patience
    """)
    guest.wait_for_pool()
    return guest
