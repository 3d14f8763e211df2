import os
from zlib import crc32

from hypothesis import given, settings
from hypothesis import strategies as st
from support.transfers import with_rig, write_files

from kuntur.scheduler.shadow.outputs.commit import ReceivedOutput, ReturnedPaths, choose_names
from kuntur.scheduler.shadow.outputs.journal import OutputPaths
from kuntur.shared.job.output_names import with_tag
from kuntur.shared.protocol.reports import Ended, Exit
from kuntur.shared.protocol.transfer import OutputFile


def texts(rig):
    return {name: path.read_text() for name in rig.names() if (path := rig.iwd / name).is_file()}


async def end(rig, run, files, outcome="exited", code=0):
    write_files(run.scratch, files)
    outputs = await run.staging.stage_out(Exit(code), only_streams=outcome == "evicted")
    report = Ended(run.number, outcome, exit=Exit(code), outputs=outputs)
    relayed = await rig.report(report)
    assert await rig.report(report) == relayed
    for _ in range(2 if relayed.renames else 0):
        assert (await rig.commit(run.number, relayed.renames)).hold is None
    rig.end(run.number)
    return relayed.report


@with_rig
async def test_failed_runs_keep_the_earlier_files_until_one_succeeds(rig):
    write_files(rig.iwd, {"r": "good", "out": "said"})
    await end(rig, rig.job(Out="out"), {"_condor_stdout": ""}, "evicted")
    assert texts(rig) == {"r": "good", "out": "said"}
    for text in ("bad", "worse"):
        await end(rig, rig.job(Out="out"), {"r": text}, code=1)
        assert texts(rig) == {
            "r": text,
            ".r.before-7.0": "good",
            "out": "",
            ".out.before-7.0": "said",
        }
    await end(rig, rig.job(Out="out", LastRemoteHost="m1"), {"r": "better"})
    assert texts(rig) == {"r": "better", "out": ""}


@with_rig
async def test_a_stopped_run_leaves_the_earlier_streams_under_their_names(rig):
    write_files(rig.iwd, {"out": "good"})
    streams = {"_condor_stdout": "half", "_condor_stderr": "why"}
    report = await end(rig, rig.job(Out="out", Err="err"), streams, "evicted")
    assert texts(rig) == {"out": "good", ".out.stopped-7.0": "half", "err": "why"}
    assert f"{rig.iwd}/out is kept as .out.stopped-7.0" in report.notice
    await end(rig, rig.job(Out="out", Err="err", LastRemoteHost="m1"), {"_condor_stdout": "new"})
    assert texts(rig) == {"out": "new", "err": ""}


@with_rig
async def test_a_removed_job_makes_no_folder(rig):
    run = rig.job(Out="gone/out", Err="err")
    write_files(run.scratch, {"_condor_stdout": "said", "_condor_stderr": "why"})
    outputs = await run.staging.stage_out(None, only_streams=True)
    relayed = await rig.report(Ended(run.number, "evicted", outputs=outputs, is_removed=True))
    await rig.commit(run.number, relayed.renames)
    assert rig.names() == ["err"]


@with_rig
async def test_each_job_keeps_its_name_through_restarts_retries_and_reruns(rig):
    await end(rig, rig.job(TotalSubmitProcs=2), {"r.txt": "0"})
    await rig.stop_shadow()
    await rig.start_shadow()
    report = await end(rig, rig.job(TotalSubmitProcs=2, ProcId=1), {"r.txt": "1", "own": "1"})
    assert f"{rig.iwd}/r.txt is kept as r.job7.1.txt" in report.notice
    await end(rig, rig.job(TotalSubmitProcs=2), {"r.txt": "0 again"})
    rerun = rig.job(ClusterId=8, OriginalCluster=7, OriginalProc=1)
    await end(rig, rerun, {"r.txt": "1 again", "own": "2"})
    kept = {"r.txt": "0 again", "r.job7.1.txt": "1", "r.job8.0.txt": "1 again", "own": "2"}
    assert texts(rig) == kept


@with_rig
async def test_a_returned_file_replaces_neither_the_event_log_nor_stdout(rig):
    write_files(rig.iwd, {"job.log": "events"})
    (rig.folder / "alias").symlink_to("iwd")
    run = rig.job(UserLog=f"{rig.folder}/alias/job.log", Out="out", Err="err")
    await end(rig, run, {"job.log": "own", "out": "file", "_condor_stdout": "said", "err": "file"})
    assert texts(rig) == {
        "job.log": "events",
        "job.job7.0.log": "own",
        "out": "said",
        "out.job7.0": "file",
        "err": "file",
    }


@with_rig
async def test_outputs_go_through_links_but_not_into_read_only_files(rig):
    away = rig.folder / "away"
    write_files(away, {"old": "old", "locked": "old", "folder/file": "old"})
    (away / "locked").chmod(0o444)
    for name in ("old", "new", "locked", "folder"):
        (rig.iwd / name).symlink_to(away / name)
    (away / "folder/inner").symlink_to("target")
    files = dict.fromkeys(["old", "new", "locked", "folder/file", "folder/inner"], "new")
    report = await end(rig, rig.job(TransferOutput="old, new, locked, folder"), files)
    for name in ("old", "new", "folder/file", "folder/target"):
        assert (away / name).read_text() == "new"
    assert (away / "locked").read_text() == "old"
    assert (rig.iwd / "locked.job7.0").read_text() == "new"
    assert "locked.job7.0" in report.notice


@with_rig
async def test_a_name_that_the_job_did_not_give_follows_no_link_out_of_its_folder(rig):
    away = rig.folder / "away"
    write_files(rig.folder, {"away/key": "secret", "iwd/store/r": "old", "iwd/tree/plain": ""})
    links = {"key": away / "key", "new": away / "new", "r": "store/r", "far": "key"}
    links |= {"tree/ssh": away, "tree/python": away / "key", "tree/up": "..", "key.job7.0": away}
    for name, target in links.items():
        (rig.iwd / name).symlink_to(target)
    report = await end(rig, rig.job(), dict.fromkeys(["key", "new", "r", "far"], "top"))
    assert f"{rig.iwd}/new is kept as new.job7.0" in report.notice
    inside = ["tree/ssh/key", "tree/ssh/deep/new", "tree/python", "tree/up/store/r"]
    report = await end(rig, rig.job(TransferOutput="tree"), dict.fromkeys(inside, "listed"))
    assert f"{rig.iwd}/tree/python is kept as python.job7.0" in report.notice
    remapped = rig.job(TransferOutput="t", TransferOutputRemaps="t = tree")
    await end(rig, remapped, {"t/ssh/other": "remapped"})
    assert {path.name: path.read_text() for path in away.iterdir()} == {"key": "secret"}
    assert all((rig.iwd / name).is_symlink() for name in links)
    kept = {
        "store/r": "top",
        "key.job7.0.job7.0": "top",
        "far.job7.0": "top",
        "tree/ssh.job7.0/deep/new": "listed",
        "tree/up.job7.0/store/r": "listed",
        "tree/ssh.job7.0/other": "remapped",
    }
    assert {name: (rig.iwd / name).read_text() for name in kept} == kept


@with_rig
async def test_outputs_keep_their_distances_in_time_by_the_submit_hosts_clock(rig):
    write_files(rig.iwd, {"submitted": ""})
    run = rig.job()
    for name, size, seconds in [("large", 3 * 2**20, 1000), ("index", 10**5, 1002), ("n", 1, 1005)]:
        write_files(run.scratch, {name: bytes(size)})
        os.utime(run.scratch / name, (seconds, seconds))
    assert await run.finish() is None
    large, index, newest, submitted = (
        (rig.iwd / name).stat().st_mtime_ns for name in ("large", "index", "n", "submitted")
    )
    assert (index - large, newest - index) == (2 * 10**9, 3 * 10**9)
    assert newest >= submitted


def test_claims_survive_a_torn_record(tmp_path):
    assert ReturnedPaths(tmp_path).claim("1", 0, ["/a"]) == set()
    with (tmp_path / "1").open("ab") as file:
        file.write(b"torn")
    assert ReturnedPaths(tmp_path).claim("1", 1, ["/x/../a", "/b"]) == {"/x/../a"}
    assert ReturnedPaths(tmp_path).claim("1", 0, ["/a", "/b"]) == {"/b"}


def test_a_tag_goes_before_the_extension_and_always_fits():
    names = ["r.bam.bai", "d.x/rate0.1.txt", ".hidden", "plain"]
    tagged = ["r.T.bam.bai", "d.x/rate0.1.T.txt", ".hidden.T", "plain.T"]
    assert [with_tag(name, "T") for name in names] == tagged
    long = {with_tag("é" * 127 + end, "T") for end in "ab"}
    assert len(long) == 2
    assert all(len(name.encode()) <= 255 for name in long)


NAMES = st.sampled_from(["/a", "/b", "/a.t", "/a.t-2"])
OUTPUTS = st.tuples(NAMES, st.sampled_from([b"", b"1", b"2"]), st.sampled_from(["file", "stdout"]))


@settings(derandomize=True, deadline=None)
@given(st.lists(OUTPUTS, max_size=6), st.sets(st.sampled_from(["/a", "/b"])))
def test_no_bytes_are_lost_and_no_taken_name_is_used(outputs, taken):
    received = [
        ReceivedOutput(
            OutputFile("", len(data), kind=kind, checksum=crc32(data), data=data),
            OutputPaths("t", name),
        )
        for name, data, kind in outputs
    ]
    named = choose_names(received, taken, "t")
    assert taken.isdisjoint(named)
    kept = {(each.paths.final, each.file.data) for each in named.values()}
    assert kept >= {(name, data) for name, data, _ in outputs if data}
