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


@pytest.fixture
def submit(pool, tmp_path):
    """Submits a description, and removes its cluster afterwards."""
    clusters = []

    def submit(text):
        clusters.append(pool.submit(text, tmp_path))
        return clusters[-1]

    yield submit
    pool.run("condor_rm", *clusters, check=False)
