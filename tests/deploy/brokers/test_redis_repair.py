"""Redis's file after a power cut, with a real Redis to write it and to read it again."""

import shutil

import pytest
import redis
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.deploy.backup.operations import standalone_redis
from kuntur.deploy.brokers.programs import find_programs
from kuntur.deploy.brokers.redis import intact_length, repair
from kuntur.deploy.home import PoolError

FILE = "appendonlydir/appendonly.aof.1.incr.aof"

pytestmark = pytest.mark.brokers


@pytest.fixture(scope="module")
def server():
    return find_programs("auto", False, print).redis.server


@pytest.fixture(scope="module")
def written(server, tmp_path_factory):
    """A folder with three commits, and the file's size after each."""
    folder, sizes = tmp_path_factory.mktemp("redis"), []
    with standalone_redis(server, folder) as url, redis.Redis.from_url(url) as client:
        for number in range(3):
            commit = client.pipeline().set(f"job{number}", "*1\r\n$4\r\nEXEC\r\n")
            commit.hset("meta", "last_event", number).execute()
            sizes.append((folder / FILE).stat().st_size)
    return folder, sizes


@settings(derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([0, 1, 300]))
def test_only_whole_transactions_are_kept(written, data, zeros):
    folder, sizes = written
    cut = data.draw(st.integers(sizes[0], sizes[-1]))
    content = (folder / FILE).read_bytes()[:cut] + bytes(zeros)
    assert intact_length(content) == max(size for size in sizes if size <= cut)


@pytest.mark.parametrize(("missing", "zeros", "jobs"), [(0, 300, 3), (20, 0, 2), (40, 4096, 2)])
def test_redis_starts_again_and_a_copy_is_kept(server, written, tmp_path, missing, zeros, jobs):
    folder = shutil.copytree(written[0], tmp_path / "redis")
    damaged = (folder / FILE).read_bytes()[: written[1][-1] - missing] + bytes(zeros)
    (folder / FILE).write_bytes(damaged)
    said = repair(folder)
    [copy] = folder.glob("damaged-*")
    assert str(copy) in said
    assert copy.read_bytes() == damaged
    assert repair(folder) == ""
    with standalone_redis(server, folder) as url, redis.Redis.from_url(url) as client:
        assert len(client.keys("job*")) == jobs


def test_damage_before_later_commits_is_left_to_the_user(written, tmp_path):
    folder, sizes = shutil.copytree(written[0], tmp_path / "redis"), written[1]
    with (folder / FILE).open("r+b") as file:
        file.seek(sizes[0])
        file.write(bytes(8))
    with pytest.raises(PoolError, match=f"damaged at byte {sizes[0]}"):
        repair(folder)
    assert (folder / FILE).stat().st_size == sizes[-1]
