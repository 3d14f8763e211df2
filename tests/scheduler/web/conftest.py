import pytest
from support.web import Server


@pytest.fixture(scope="session")
def server(pool):
    with Server(pool) as running:
        yield running


@pytest.fixture
def client(server):
    with server.client() as logged_in:
        yield logged_in
