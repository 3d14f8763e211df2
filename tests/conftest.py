"""Fixtures that every test may use. Brokers take seconds to boot, so each is started once."""

import signal

import pytest
from support.pool import Pool
from support.reconfigurable import ReconfigurablePool


def pytest_configure():
    """`nohup` and a shell's `&` leave these ignored, which commands under test would inherit."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)  # unlike SIG_IGN, this ends at an exec


@pytest.fixture(scope="session")
def pool(tmp_path_factory):
    """Two workers of 4 cores and 4096 MiB. Tests share it, so each minds only its own jobs."""
    with Pool(tmp_path_factory.mktemp("pool"), workers=2) as running:
        yield running


@pytest.fixture
def submit(pool, tmp_path):
    """Submits a description to `pool`, and removes its cluster afterwards."""
    clusters = []

    def submit(text):
        clusters.append(pool.submit(text, tmp_path))
        return clusters[-1]

    yield submit
    if clusters:
        pool.run("condor_rm", *clusters, check=False)
        pool.run("condor_rm", "-forcex", *clusters, check=False)


@pytest.fixture(scope="session")
def brokers(tmp_path_factory):
    """Redis and RabbitMQ alone, with accounts for machines m1 and m2 and schedds s1 and s2."""
    from support.brokers import Brokers

    with Brokers(tmp_path_factory.mktemp("brokers")) as running:
        yield running


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """An S3 server with one bucket. Tests share it, so each minds only its own keys."""
    from support.s3 import S3Server

    with S3Server(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture(scope="session")
def second_pool(tmp_path_factory):
    with ReconfigurablePool(tmp_path_factory.mktemp("reconfigurable"), workers=2) as running:
        yield running


@pytest.fixture
def reconfigurable_pool(second_pool):
    """Like `pool`, but the test has it to itself, and may change its settings with `use`."""
    yield second_pool
    second_pool.reset()
