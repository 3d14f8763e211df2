"""Jobs' files through a whole pool, also while its processes are killed."""

import filecmp
import os
import random
import signal

import pytest
from support.pool import Pool
from support.waiting import wait_until

TRANSFERRED = "executable = job.sh\nlog = job.log\nshould_transfer_files = YES\n"


def submit(pool, folder, script, *lines, count=1):
    (folder / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    return pool.submit(TRANSFERRED + "\n".join([*lines, f"queue {count}\n"]), folder)


def finish(pool, folder):
    pool.run("condor_wait", "-wait", 150, "job.log", cwd=folder)


def logged(folder, text):
    return (folder / "job.log").read_text().count(text)


def temporaries(folder):
    return list(folder.glob(".kuntur-*"))


def write_large(path, mebibytes):
    block = random.Random(1).randbytes(2**20 + 1)
    path.write_bytes(block * mebibytes)


@pytest.fixture(scope="module")
def own_pool(tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("transfers")) as running:
        yield running


def test_a_sweep_returns_each_jobs_own_files(pool, tmp_path):
    (tmp_path / "data").mkdir()
    for number in range(12):
        (tmp_path / f"data/{number}").write_text(f"{number}\n")
    submit(
        pool,
        tmp_path,
        'read n; mkdir results; echo $((n * n)) >"results/$n"; echo out; echo err >&2',
        "input = data/$(Process)",
        "output = $(Process).txt",
        "error = $(Process).txt",
        "transfer_output_files = results",
        count=12,
    )
    finish(pool, tmp_path)
    for number in range(12):
        assert (tmp_path / f"results/{number}").read_text() == f"{number * number}\n"
        assert (tmp_path / f"{number}.txt").read_text() == "out\nerr\n"
    assert not temporaries(tmp_path)


def test_a_job_that_fails_to_make_its_output_is_held_with_its_stderr(pool, tmp_path):
    script = "echo no licence >&2; exit 3"
    cluster = submit(pool, tmp_path, script, "error = err", "transfer_output_files = result")
    wait_until(lambda: logged(tmp_path, "Job was held"), "the hold")
    assert logged(
        tmp_path, "/result: (errno 2) No such file or directory. The job exited with status 3"
    )
    assert logged(tmp_path, "Code 12 Subcode 2")
    assert (tmp_path / "err").read_text() == "no licence\n"
    pool.run("condor_rm", cluster)


def test_a_job_removed_while_it_returns_a_file_leaves_nothing(pool, tmp_path):
    cluster = submit(pool, tmp_path, "truncate -s 4G result")
    wait_until(lambda: temporaries(tmp_path), "the transfer to begin")
    pool.run("condor_rm", cluster)
    wait_until(lambda: not temporaries(tmp_path), "the temporary file to go")
    assert sorted(os.listdir(tmp_path)) == ["job.log", "job.sh"]


@pytest.mark.parametrize("victim", ["shadow", "schedd", "rabbitmq", "startd"])
def test_a_transfer_outlasts_a_killed_process(own_pool, tmp_path, victim):
    def kill_when(condition):
        pid = own_pool.pid(victim)
        wait_until(condition, "the transfer to begin")
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: own_pool.pid(victim) != pid, f"a new {victim}")

    write_large(tmp_path / "large", 64)
    script = (
        f"echo ran >>{tmp_path}/runs; until [ -e {tmp_path}/go ]; do sleep 0.1; done; mv large copy"
    )
    submit(own_pool, tmp_path, script, "transfer_input_files = large")
    kill_when(lambda: list(own_pool.home.glob("execute/*/dir_*/large")))
    (tmp_path / "go").touch()
    kill_when(lambda: temporaries(tmp_path) or (tmp_path / "copy").exists())
    finish(own_pool, tmp_path)
    assert filecmp.cmp(tmp_path / "large", tmp_path / "copy", shallow=False)
    assert (tmp_path / "runs").read_text() == "ran\n"
    wait_until(lambda: not temporaries(tmp_path), "the temporary files to go")


def test_streams_outlast_the_startd(own_pool, tmp_path):
    write_large(tmp_path / "in", 3)
    script = f"head -c 1000; until [ -e {tmp_path}/go ]; do sleep 0.1; done; cat"
    streams = ["input = in", "output = out", "stream_input = true", "stream_output = true"]
    submit(own_pool, tmp_path, script, *streams)
    out = tmp_path / "out"
    wait_until(lambda: out.exists() and out.stat().st_size == 1000, "the first output")
    os.kill(own_pool.pid("startd"), signal.SIGKILL)
    (tmp_path / "go").touch()
    finish(own_pool, tmp_path)
    assert filecmp.cmp(tmp_path / "in", out, shallow=False)
    assert logged(tmp_path, "Job executing") == 1
