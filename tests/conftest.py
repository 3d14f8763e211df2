"""Fixtures that every test may use. Brokers take seconds to boot, so each is started once."""

import pytest
from support.pool import Pool


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    """Two workers of 4 cores and 4096 MiB. Tests share it, so each minds only its own jobs."""
    with Pool(tmp_path_factory.mktemp("pool"), workers=2) as running:
        yield running


@pytest.fixture(scope="session")
def brokers(tmp_path_factory):
    """Redis and RabbitMQ alone, with accounts for machines m1 and m2 and schedds s1 and s2."""
    from support.brokers import Brokers

    with Brokers(tmp_path_factory.mktemp("brokers")) as running:
        yield running
