import errno
import os
import random

import pytest
from support.transfers import with_rig, write_files

from kuntur.shared.classad import ClassAd
from kuntur.shared.protocol.reports import Exit
from kuntur.shared.protocol.transfer import OutputFile
from kuntur.shared.transfer.destinations import Destinations
from kuntur.worker.staging.shadow_link import StagingError

LARGE = random.Random(2).randbytes(2 * 2**20 + 1)


@with_rig
async def test_new_and_changed_top_level_files_come_back(rig):
    write_files(rig.iwd, {"in/same": "1", "in/edited": "1", "in/moved": "1", "in/prog": "1"})
    run = rig.job(TransferInput="in/", Cmd=f"{rig.iwd}/in/prog", TransferExecutable=True, Out="out")
    await run.staging.stage_in()
    written = {"edited": "2", "prog": "2", ".new": "", "large": LARGE, "sub/x": "", ".job.ad": ""}
    write_files(run.scratch, written | {"_condor_stdout": "said"})
    (run.scratch / "moved").rename(run.scratch / "renamed")
    (run.scratch / "large").chmod(0o4551)
    (run.scratch / "link").symlink_to("edited")
    (run.scratch / "dangling").symlink_to("nothing")
    os.mkfifo(run.scratch / "pipe")
    run.staging = run.staging_on("m1", run.staging.state)  # as after a restart
    assert await run.finish() is None
    assert sorted(os.listdir(rig.iwd)) == [
        ".new",
        "edited",
        "in",
        "large",
        "link",
        "out",
        "renamed",
    ]
    assert (rig.iwd / "large").read_bytes() == LARGE
    assert (rig.iwd / "large").stat().st_mode & 0o7777 == 0o551
    assert [(rig.iwd / name).read_text() for name in ("link", "out")] == ["2", "said"]


@with_rig
async def test_small_outputs_need_no_message_of_their_own(rig):
    run = rig.job(Out="out", Err="out")
    write_files(run.scratch, {"_condor_stdout": "both", "result": "42"})
    await rig.stop_shadow()
    outputs = await run.staging.stage_out(Exit(0))
    assert [(file.kind, file.data) for file in outputs] == [("stdout", b"both"), ("file", b"42")]


@with_rig
async def test_what_a_remap_names_comes_back_though_no_output_is_listed(rig):
    run = rig.job(TransferOutputRemaps="plots=all; deep/er/a=a2; absent=x; top/absent=y")
    names = ["top", "plots/sub/p", "deep/er/a", "deep/b", "other/c"]
    write_files(run.scratch, {name: name for name in names})
    assert await run.finish() is None
    assert sorted(rig.names()) == ["a2", "all", "all/sub", "all/sub/p", "top"]


@with_rig
async def test_a_folder_must_be_listed_to_be_remapped_to_a_place_that_holds_other_files(rig):
    run = rig.job(TransferOutputRemaps="plots=../")
    write_files(run.scratch, {"plots/p": ""})
    with pytest.raises(StagingError, match="list it in transfer_output_files"):
        await run.finish()
    for place in ("../", "/home/ann", ".", "s3://study/"):
        job = ClassAd({"ShouldTransferFiles": '"YES"', "TransferOutputRemaps": f'"r={place}"'})
        assert Destinations(job).is_expected(OutputFile("r", 0, 0, "file"))
        assert not Destinations(job).is_expected(OutputFile("r/.ssh/config", 0, 0, "file"))


@with_rig
async def test_listed_outputs_follow_their_remaps(rig):
    (rig.iwd / "existing").mkdir()
    remaps = "a=new/deep/a2; b=existing; c=made/; d=/dev/null; tree/sub/y=y2"
    run = rig.job(TransferOutput="a,b,c,x/d,tree,loose/", TransferOutputRemaps=remaps)
    names = ["a", "b", "c", "x/d", "tree/sub/y", "tree/z", "loose/w", "unlisted"]
    write_files(run.scratch, {name: name for name in names})
    assert await run.finish() is None
    assert {
        name: path.read_text() for name in rig.names() if (path := rig.iwd / name).is_file()
    } == {
        "new/deep/a2": "a",
        "existing/b": "b",
        "made/c": "c",
        "y2": "tree/sub/y",
        "tree/z": "tree/z",
        "w": "loose/w",
    }
    assert (rig.iwd / "tree/sub").is_dir()


@with_rig
async def test_links_that_the_job_names_are_followed(rig):
    write_files(rig.folder, {"away/log": "old"})
    (rig.folder / "away/log").chmod(0o600)
    (rig.iwd / "out").symlink_to("../away/log")
    (rig.iwd / "results").symlink_to("../away")
    run = rig.job(Out="out", TransferOutput="results/r", PreserveRelativePaths=True)
    write_files(run.scratch, {"_condor_stdout": "new", "results/r": "r"})
    assert await run.finish() is None
    assert [(rig.folder / "away" / name).read_text() for name in ("log", "r")] == ["new", "r"]
    assert (rig.folder / "away/log").stat().st_mode & 0o777 == 0o600


@with_rig
async def test_a_missing_output_holds_the_job_and_the_rest_comes_back(rig):
    run = rig.job(TransferOutput="promised, made", Err="err")
    write_files(run.scratch, {"made": LARGE, "_condor_stderr": "why"})
    with pytest.raises(StagingError) as raised:
        await run.staging.stage_out(Exit(3))
    hold = raised.value.hold
    assert (hold.code, hold.subcode) == (12, errno.ENOENT)
    assert "promised" in hold.reason
    assert "status 3" in hold.reason
    await run.finish(raised.value.outputs)
    assert rig.names() == ["err", "made"]


@with_rig
async def test_an_output_that_cannot_be_written_holds_the_job(rig):
    for content in (b"small", bytes(50_000), LARGE):
        (rig.iwd / "taken").mkdir(exist_ok=True)
        run = rig.job(Err="err")
        write_files(run.scratch, {"taken": content, "_condor_stderr": str(len(content))})
        try:
            hold = await run.finish()
        except StagingError as error:
            hold = error.hold
            await run.finish(error.outputs)
        assert (hold.code, hold.subcode) == (12, errno.EISDIR)
        assert f"{rig.iwd}/taken" in hold.reason
        assert (rig.iwd / "err").read_text() == str(len(content))


@with_rig
async def test_a_core_file_comes_back_under_the_jobs_id(rig):
    run = rig.job(TransferOutput="")
    write_files(run.scratch, {"core.4711": "dump", "other": ""})
    await run.finish(await run.staging.stage_out(Exit(signal=11, core_dumped=True)))
    assert rig.names() == ["core.7.0"]


@with_rig
async def test_a_stopped_job_returns_only_its_streams(rig):
    run = rig.job(Out="out", TransferOutput="promised")
    write_files(run.scratch, {"_condor_stdout": "so far"})
    await run.finish(await run.staging.stage_out(None, only_streams=True))
    assert rig.names() == ["out"]


@with_rig
async def test_on_success_returns_files_only_after_the_right_exit_code(rig):
    for code, returned in [(0, ["out"]), (5, ["out", "result"])]:
        run = rig.job(Out="out", WhenToTransferOutput="ON_SUCCESS", JobSuccessExitCode=5)
        write_files(run.scratch, {"result": ""})
        await run.finish(await run.staging.stage_out(Exit(code)))
        assert rig.names() == returned


@with_rig
async def test_outputs_over_the_jobs_limit_hold_it_and_only_its_streams_come_back(rig):
    run = rig.job(Err="err", MaxTransferOutputMB=2)
    write_files(run.scratch, {"made": LARGE, "_condor_stderr": "why"})
    with pytest.raises(StagingError) as raised:
        await run.staging.stage_out(Exit(0))
    assert raised.value.hold.code == 33
    await run.finish(raised.value.outputs)
    assert rig.names() == ["err"]
