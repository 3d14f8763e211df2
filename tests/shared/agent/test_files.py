import asyncio
import errno
import os
import tempfile
from pathlib import Path

import pytest
from support.agents import ME, agent_process, in_event_loop
from support.waiting import eventually

from kuntur.shared.agent.client import Agents
from kuntur.shared.agent.types import AgentError


async def failure(call):
    with pytest.raises(OSError) as caught:
        await call
    return caught.value.errno, caught.value.filename


@in_event_loop
async def test_each_of_many_opens_gets_its_own_file(agent, tmp_path):
    names = [f"{number}\udcff" for number in range(300)]
    for name in names[::2]:
        (tmp_path / name).write_bytes(os.fsencode(name))
    opens = (agent.open(tmp_path / name) for name in names)
    results = await asyncio.gather(*opens, return_exceptions=True)
    for name, descriptor in zip(names[::2], results[::2], strict=True):
        assert os.read(descriptor, 100) == os.fsencode(name)
        assert os.get_blocking(descriptor) and not os.get_inheritable(descriptor)
        os.close(descriptor)
    for name, error in zip(names[1::2], results[1::2], strict=True):
        assert isinstance(error, FileNotFoundError) and error.filename == str(tmp_path / name)


@in_event_loop
async def test_a_cancelled_open_leaks_no_descriptor(agent, tmp_path):
    await agent.stat(tmp_path)
    before = set(os.listdir("/proc/self/fd"))
    opening = asyncio.create_task(agent.open(tmp_path))
    await asyncio.sleep(0)
    opening.cancel()
    for _ in range(10):
        await agent.stat(tmp_path)
    assert set(os.listdir("/proc/self/fd")) <= before


@in_event_loop
async def test_a_fifo_does_not_block(agent, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert (await failure(agent.open(tmp_path / "fifo", os.O_WRONLY)))[0] == errno.ENXIO
    os.close(await agent.open(tmp_path / "fifo"))


@in_event_loop
async def test_names_stay_beneath_their_folder(agent, tmp_path):
    top = tmp_path / "top"
    await agent.make_folders(top)
    await agent.make_folders("a/b", beneath=top)
    os.symlink(tmp_path, top / "up")
    os.symlink(tmp_path / "outside", top / "link")
    os.close(await agent.open("a/./b/new", os.O_CREAT | os.O_WRONLY, beneath=top))
    assert (await agent.stat("a/b/new", beneath=top)).kind == "file"
    assert (await agent.stat("link", beneath=top)).kind == "link"
    refused = {"../x": errno.EXDEV, f"{tmp_path}/x": errno.EXDEV}
    for name, number in (refused | {"up/x": errno.ELOOP, "link": errno.ELOOP}).items():
        opening = agent.open(name, os.O_CREAT | os.O_WRONLY, beneath=top)
        assert await failure(opening) == (number, os.path.join(top, name))
        assert (await failure(agent.make_folders(name, beneath=top)))[0] == number
    assert os.listdir(tmp_path) == ["top"]


@in_event_loop
async def test_a_nul_in_a_name_is_an_ordinary_error(agent):
    assert (await failure(agent.stat("/a\0b")))[0] == errno.EINVAL


@in_event_loop
async def test_listing(agent, tmp_path):
    await agent.make_folders(tmp_path / "d")
    await agent.write_file(tmp_path / "d/f", b"12345", 0o750)
    os.symlink("..", tmp_path / "d/loop")
    os.symlink("d", tmp_path / "e")

    async def kinds(**options):
        return [(each.name, each.kind) for each in await agent.list_tree(tmp_path, **options)]

    within = [("d", "folder"), ("d/f", "file"), ("d/loop", "link")]
    assert await kinds() == [*within, ("e", "link")]
    assert await kinds(depth=1) == [("d", "folder"), ("e", "link")]
    followed = [("e", "folder"), ("e/f", "file"), ("e/loop", "link")]
    assert await kinds(follow_links=True) == within + followed
    file = (await agent.list_tree(tmp_path))[1]
    assert (file.size, file.mode) == (5, 0o750)
    assert file.mtime_ns == (tmp_path / "d/f").stat().st_mtime_ns


@in_event_loop
async def test_renames_can_be_repeated(agent, tmp_path):
    renames = [(tmp_path / f"{name}.tmp", tmp_path / name) for name in "ab"]
    for old, _ in renames:
        old.write_text(old.name)
    await agent.rename_all(renames[:1])
    await agent.rename_all(renames)
    assert [new.read_text() for _, new in renames] == ["a.tmp", "b.tmp"]
    missing = agent.rename_all([(tmp_path / "c.tmp", tmp_path / "c")])
    assert await failure(missing) == (errno.ENOENT, str(tmp_path / "c"))


@pytest.mark.slow
@in_event_loop
async def test_removing_a_tree_of_any_depth_follows_no_link(agent, tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/file").touch()
    await agent.make_folders("/".join(["deep"] * 1500), beneath=tmp_path)
    (tmp_path / "deep/link").symlink_to(tmp_path / "kept")
    for _ in range(2):
        await agent.remove_tree(tmp_path / "deep")
        await agent.unlink(tmp_path / "deep")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["file", "kept"]


@pytest.fixture
def stranger():
    """A user without privileges, and a folder in which that user can write."""
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o777)
        yield "nobody" if os.geteuid() == 0 else ME, Path(public)


@in_event_loop
async def test_an_agent_has_only_its_users_rights(folder, stranger):
    user, public = stranger
    agent = Agents(folder).for_user(user)
    await agent.make_folders(public / "tree/locked/inner")
    await agent.write_file(public / "tree/locked/secret", b"", 0o000)
    assert (public / "tree").owner() == user
    assert (await failure(agent.open(public / "tree/locked/secret")))[0] == errno.EACCES
    for name, mode in (("tree/locked/inner", 0o500), ("tree/locked", 0o000), ("tree", 0o000)):
        (public / name).chmod(mode)
    await agent.remove_tree(public / "tree")
    assert not os.listdir(public)


@in_event_loop
async def test_an_unknown_user_is_the_agents_failure(folder):
    with pytest.raises(AgentError, match="no such account"):
        await Agents(folder).for_user("no/such user").stat("/")


@in_event_loop
async def test_an_agent_is_small_and_inherits_nothing(folder, monkeypatch):
    monkeypatch.setenv("A_PASSWORD", "secret")
    await Agents(folder).for_user(ME).stat("/")
    process = agent_process(folder)
    assert "A_PASSWORD" not in process.environ()
    assert process.ppid() != os.getpid() and os.getsid(process.pid) != os.getsid(0)
    assert not [each.path for each in process.memory_maps() if "asyncio" in each.path]


@in_event_loop
async def test_a_dead_agent_is_replaced(folder):
    agent = Agents(folder).for_user(ME)
    await agent.stat("/")
    first = agent_process(folder)
    first.suspend()
    await eventually(lambda: first.status() == "stopped")
    call = asyncio.create_task(agent.stat("/"))
    assert not (await asyncio.wait([call], timeout=0.2))[0]  # by now it has been sent
    first.kill()
    with pytest.raises(AgentError):
        await call
    assert (await agent.stat("/")).kind == "folder"
