"""HTCondor's clients from PyPI, unmodified, compute on a personal pool.

Each runs as a user's script would, in a process of its own, and listens on loopback alone.
"""

import sys

import pytest
from support.waiting import wait_until

DASK = """
import os
from dask.distributed import Client
from dask_jobqueue import HTCondorCluster

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
with HTCondorCluster(
    cores=1,
    memory="500MB",
    disk="100MB",
    log_directory="logs",
    death_timeout=60,
    scheduler_options=LOOPBACK,
    worker_extra_args=["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"],
) as cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2, timeout=120)
    print(client.submit(sum, client.map(lambda n: n * n, range(10))).result(60))
    print(all(client.run(os.getenv, "_CONDOR_JOB_AD").values()))
"""

PARSL = """
import os
import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import CondorProvider

@parsl.python_app
def square(n):
    import os
    return n * n, "_CONDOR_JOB_AD" in os.environ

provider = CondorProvider(
    cores_per_slot=1,
    mem_per_slot=0.5,
    worker_init=f"export PATH='{os.environ['PATH']}'",
)
executor = HighThroughputExecutor(
    address="127.0.0.1", loopback_address="127.0.0.1", max_workers_per_node=1, provider=provider
)
with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, strategy_period=0.5)):
    squares, in_job = zip(*[future.result(120) for future in map(square, range(10))])
    print(sum(squares))
    print(all(in_job))
    print(*[status.state.name for status in provider.status(list(provider.resources))])
"""

PYCONDOR = """
import pycondor

folders = dict.fromkeys(["submit", "output", "error", "log"], "condor")
job = pycondor.Job("square", "square.sh", request_memory="100MB", getenv=True, **folders)
job.add_args(["12", "13"])
job.build_submit(fancyname=False)
"""


@pytest.fixture
def run_script(pool, tmp_path):
    """Runs a script, and afterwards expects that its client has cleared its jobs away."""
    mine = f'Iwd == "{tmp_path}"'

    def run(text):
        (tmp_path / "script.py").write_text(text)
        return pool.run(sys.executable, "script.py", cwd=tmp_path).stdout

    def queued():
        return pool.run("condor_q", "-constraint", mine, "-af", "ClusterId").stdout

    yield run
    try:
        wait_until(lambda: not queued(), "the client's jobs to leave the queue")
    finally:
        pool.run("condor_rm", "-constraint", mine, check=False)


def test_dask_jobqueue(run_script, tmp_path):
    assert run_script(DASK).split() == ["285", "True"]
    streamed = [path.read_text() for path in (tmp_path / "logs").glob("worker-*.0.err")]
    assert ["Registered to" in text for text in streamed] == [True, True]


def test_parsl(run_script):
    assert run_script(PARSL).split() == ["285", "True", "RUNNING"]


def test_pycondor(run_script, pool, tmp_path):
    program = tmp_path / "square.sh"
    program.write_text(f'#!/bin/sh\necho $(($1 * $1)) > "{tmp_path}/square.$1"\necho done\n')
    program.chmod(0o755)
    assert "2 job(s) submitted to cluster" in run_script(PYCONDOR)
    pool.run("condor_wait", "-wait", 60, tmp_path / "condor" / "square.log")
    assert [(tmp_path / f"square.{n}").read_text() for n in (12, 13)] == ["144\n", "169\n"]
    assert "done\n" in (tmp_path / "condor" / "square.output").read_text()  # both jobs share it
