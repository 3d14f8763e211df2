import os

import pytest
from support.transfers import names_in, with_rig, write_files

from kuntur.worker.staging.shadow_link import StagingError


def link(folder, links):
    for name, target in links.items():
        (folder / name).symlink_to(target)


@with_rig
async def test_links_to_folders_arrive_as_links_or_as_copies(rig):
    write_files(rig.iwd, {"venv/lib/module": "m", "store/data": "d"})
    inside = {"venv/lib64": "lib", "venv/lib/top": rig.iwd / "venv"}
    link(rig.iwd, inside | {"venv/store": "../store", "venv/up": "..", "listed": "store"})
    run = rig.job(TransferInput="venv, listed")
    await run.staging.stage_in()
    assert [os.readlink(run.scratch / name) for name in inside] == ["lib", ".."]
    assert (run.scratch / "venv/lib64/module").read_text() == "m"
    assert sorted(os.listdir(run.scratch / "venv")) == ["lib", "lib64", "store"]
    for name in ("listed", "venv/store"):
        assert not (run.scratch / name).is_symlink()
        assert (run.scratch / name / "data").read_text() == "d"


@with_rig
async def test_links_to_folders_come_back_as_copies(rig):
    run = rig.job(TransferOutput="tree, latest")
    write_files(run.scratch, {"tree/a/file": "1", "tree/b/.keep": ""})
    link(run.scratch, {"latest": "tree/a", "tree/b/to-a": "../a", "tree/self": "."})
    assert await run.finish() is None
    assert not any(path.is_symlink() for path in rig.iwd.rglob("*"))
    files = [name for name in names_in(rig.iwd) if name.endswith("file")]
    assert files == ["latest/file", "tree/a/file", "tree/b/to-a/file"]


@with_rig
async def test_two_files_of_one_name_are_never_taken_for_one(rig):
    files = {"a/x.txt": "a", "b/x.txt": "b"}
    run = rig.job(TransferOutput="a/, b/")
    write_files(run.scratch, files)
    assert await run.finish() is None
    assert [(rig.iwd / name).read_text() for name in ("x.txt", "x.2.txt")] == ["a", "b"]
    write_files(rig.iwd, files)
    with pytest.raises(StagingError, match=r"would both arrive as x\.txt"):
        await rig.job(TransferInput="a/, b/").staging.stage_in()


@with_rig
async def test_an_unchanged_input_does_not_undo_a_change_to_its_source(rig):
    write_files(rig.iwd, {"work/same": "old", "work/edited": "old"})
    run = rig.job(TransferInput="work", TransferOutput="work")
    await run.staging.stage_in()
    write_files(run.scratch, {"work/edited": "job's"})
    write_files(rig.iwd, {"work/same": "another's"})
    assert await run.finish() is None
    assert [(rig.iwd / "work" / n).read_text() for n in ("same", "edited")] == [
        "another's",
        "job's",
    ]
