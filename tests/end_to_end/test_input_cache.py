"""Inputs that jobs share, through a whole pool."""

import os
import random
import signal
from hashlib import sha1

import psutil
import pytest
from support.reconfigurable import ReconfigurablePool
from support.waiting import wait_until

from kuntur.scheduler.shadow.owners import shows_every_change

MIB = 2**20
SUMS = "cat $(find data -type f | sort) | sha1sum"


@pytest.fixture(scope="module")
def own_pool(tmp_path_factory):
    with ReconfigurablePool(tmp_path_factory.mktemp("cache"), cpus=8) as running:
        yield running


@pytest.fixture
def pool(own_pool):
    yield own_pool
    own_pool.reset()


@pytest.fixture
def noise(request):
    """Makes bytes that no other test has."""
    return random.Random(request.node.name).randbytes


def submit(pool, folder, script=SUMS, count=1, inputs="data"):
    (folder / "job.sh").write_text(f"#!/bin/sh\n{script}\n")
    text = f"""executable = job.sh
        should_transfer_files = YES
        transfer_input_files = {inputs}
        transfer_output_files = ""
        log = job.log
        output = $(Cluster).$(Process).out
        queue {count}"""
    return pool.submit(text, folder)


def sums(pool, folder, cluster):
    pool.run("condor_wait", "-wait", 150, "job.log", cwd=folder)
    return [path.read_text().split()[0] for path in folder.glob(f"{cluster}.*.out")]


def run(pool, folder, *arguments, **options):
    return sums(pool, folder, submit(pool, folder, *arguments, **options))


def sum_of(data):
    return sha1(data).hexdigest()


def logged(pool, event):
    return next(pool.home.glob("log/startd*.log")).read_text().count(f'"{event}"')


def entries(pool):
    return list(pool.home.glob("execute/*/input-cache/*"))


def test_jobs_that_start_together_are_sent_a_shared_input_once(pool, tmp_path, noise):
    parts = [noise(6 * MIB), noise(2 * MIB + 1)]
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/a").write_bytes(parts[0])
    (tmp_path / "data/deep/b").write_bytes(parts[1])
    large_script = f"{SUMS}; exit\n{noise(MIB).hex()}"
    shadow = psutil.Process(pool.pid("shadow"))
    read, used = shadow.io_counters().read_chars, logged(pool, "cached_input_used")
    assert run(pool, tmp_path, large_script, count=24) == [sum_of(b"".join(parts))] * 24
    assert logged(pool, "cached_input_used") - used == 3 * 23
    with (tmp_path / "data/a").open("rb") as file:
        hashings = 1 if shows_every_change(file.fileno()) else 24
    assert shadow.io_counters().read_chars - read < (hashings + 2) * 10 * MIB


def test_a_copy_under_another_name_is_not_sent(pool, tmp_path, noise):
    data = noise(MIB)
    for name in ("data", "copy"):
        (tmp_path / name).write_bytes(data)
    run(pool, tmp_path)
    used = logged(pool, "cached_input_used")
    assert run(pool, tmp_path, "sha1sum copy", inputs="copy") == [sum_of(data)]
    assert logged(pool, "cached_input_used") == used + 1


def test_a_change_is_seen_though_size_and_time_are_restored(pool, tmp_path, noise):
    path = tmp_path / "data"
    path.touch()
    for _ in range(3):
        with path.open("r+b") as file:
            file.write(data := noise(MIB))
        os.utime(path, (10**9, 10**9))
        assert run(pool, tmp_path) == [sum_of(data)]


def test_a_change_during_the_transfer_leaves_no_old_bytes(pool, tmp_path, noise):
    (tmp_path / "data").write_bytes(noise(MIB) * 64)
    startd = pool.pid("startd")
    cluster = submit(pool, tmp_path, count=2)
    wait_until(lambda: list(pool.home.glob("execute/*/dir_*/data")), "the transfer")
    os.kill(startd, signal.SIGSTOP)
    try:
        old = sum_of((tmp_path / "data").read_bytes())
        with (tmp_path / "data").open("r+b") as file:
            file.write(data := noise(MIB) * 64)
    finally:
        os.kill(startd, signal.SIGCONT)
    assert set(sums(pool, tmp_path, cluster)) <= {old, sum_of(data)}  # never a mixture
    assert run(pool, tmp_path) == [sum_of(data)]


def test_a_job_that_writes_into_its_input_harms_no_other(pool, tmp_path, noise):
    (tmp_path / "data").write_bytes(data := noise(MIB))
    dropped = logged(pool, "cached_input_dropped")
    script = f"{SUMS}; echo spoilt | dd of=data conv=notrunc"
    assert run(pool, tmp_path, script, count=12) == [sum_of(data)] * 12
    assert logged(pool, "cached_input_dropped") == dropped


def test_a_damaged_entry_is_fetched_again(pool, tmp_path, noise):
    (tmp_path / "data").write_bytes(data := noise(MIB + 7))
    run(pool, tmp_path)
    for damage in (
        lambda path: path.write_bytes(data[:-1] + bytes([data[-1] ^ 1])),
        lambda path: os.truncate(path, 5),
        os.unlink,
    ):
        [entry] = [path for path in entries(pool) if path.stat().st_size == len(data)]
        damage(entry)
        dropped = logged(pool, "cached_input_dropped")
        assert run(pool, tmp_path) == [sum_of(data)]
        assert logged(pool, "cached_input_dropped") == dropped + 1
        wait_until(lambda entry=entry: not entry.exists(), "the entry to go")


def test_the_least_recently_used_goes_first(pool, tmp_path, noise):
    pool.use(["INPUT_CACHE_MB = 0"])
    wait_until(lambda: not entries(pool), "the cache to empty")
    pool.use(["INPUT_CACHE_MB = 5"])
    contents = {name: noise(2 * MIB) for name in "abc"} | {"large": noise(6 * MIB)}
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    for name in ("a", "b", "a", "c", "large"):
        assert run(pool, tmp_path, f"sha1sum {name}", inputs=name) == [sum_of(contents[name])]
    wait_until(lambda: len(entries(pool)) == 2, "the oldest entry to go")
    assert {path.read_bytes() for path in entries(pool)} == {contents["a"], contents["c"]}


def test_the_cache_leaves_the_disk_to_a_job_that_asks_for_it(pool, tmp_path, noise):
    (tmp_path / "data").write_bytes(noise(MIB))
    run(pool, tmp_path)
    assert entries(pool)
    pool.use(["DISK = 2000000000000"])  # so that the free space of a busy host is no matter
    pool.submit(
        "executable = /bin/sleep\narguments = 600\nrequest_disk = 1000000000000\nqueue", tmp_path
    )
    wait_until(lambda: not entries(pool), "the cache to empty")


def test_the_cache_outlives_the_startd(pool, tmp_path, noise):
    (tmp_path / "data").write_bytes(data := noise(MIB))
    run(pool, tmp_path)
    used, startd = logged(pool, "cached_input_used"), psutil.Process(pool.pid("startd"))
    startd.terminate()
    wait_until(lambda: not startd.is_running(), "the startd to stop")
    assert run(pool, tmp_path) == [sum_of(data)]
    assert logged(pool, "cached_input_used") == used + 1
