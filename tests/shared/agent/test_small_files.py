import errno
import os

import pytest
from support.agents import in_event_loop

from kuntur.shared.agent.types import NewFile, StatRequest


@in_event_loop
async def test_each_file_is_read_or_fails_on_its_own(agent, tmp_path):
    (tmp_path / "small").write_bytes(b"abc")
    (tmp_path / "large").write_bytes(b"abcde")
    os.mkfifo(tmp_path / "pipe")
    paths = [f"{tmp_path}/{name}" for name in ("small", "large", "lost", "pipe", "", "\0")]
    small, large, *failures = await agent.read_each(paths, 4)
    assert (small.data, large.data, large.info.size) == (b"abc", None, 5)
    numbers = [errno.ENOENT, errno.EINVAL, errno.EISDIR, errno.EINVAL]
    assert [failure.errno for failure in failures] == numbers


@in_event_loop
async def test_one_file_that_cannot_land_stops_no_other(agent, tmp_path):
    (tmp_path / "link").symlink_to("elsewhere")
    files = [NewFile(f"{tmp_path}/{name}", 0o4640, b"data") for name in ("a", "link", "b")]
    first, second, third = await agent.write_each(files)
    assert (first, second.errno, third) == (None, errno.ELOOP, None)
    written, missing = await agent.stat_each(
        [StatRequest("b", str(tmp_path)), StatRequest(files[1].path)]
    )
    assert (written.mode, written.size, missing.errno) == (0o640, 4, errno.ENOENT)


@in_event_loop
async def test_a_folder_is_filled_through_no_link(agent, tmp_path):
    folder = tmp_path / "scratch"
    await agent.fill_folder(
        str(folder), [NewFile("d", 0o750, None), NewFile("d/a", 0o400, b"x")], 60
    )
    assert ((folder / "d/a").read_bytes(), (folder / "d/a").stat().st_mtime) == (b"x", 60)
    (folder / "out").symlink_to(tmp_path)
    with pytest.raises(OSError, match="leads through a link") as raised:
        await agent.fill_folder(str(folder), [NewFile("out/a", 0o600, b"")], 60)
    assert raised.value.filename == f"{folder}/out/a"


@in_event_loop
async def test_a_skim_brings_the_newest_files_that_fit(agent, tmp_path):
    folder = tmp_path / "scratch"
    (folder / "folder").mkdir(parents=True)
    for age, name in enumerate(["unread", "new", "old"]):
        (folder / name).write_bytes(b"abc")
        os.utime(folder / name, (100 - age, 100 - age))
    found, contents = await agent.scan_folder(str(folder), None, ["unread"], 5)
    assert ([info.name for info in found], contents) == (["new", "old", "unread"], {"new": b"abc"})
    found, contents = await agent.scan_folder(str(folder), ["old", "lost", "folder"], [], 5)
    assert ([info.name for info in found], contents) == (["old"], {"old": b"abc"})
