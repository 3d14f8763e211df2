"""No result is lost, whether a job runs in place, transfers its files or streams them."""

import os
import stat
import subprocess

import pytest
from support.needs import need
from support.transfers import write_files
from support.waiting import wait_until

IN_PLACE, TRANSFERRED = "should_transfer_files = NO", "should_transfer_files = YES"
STREAMED = f"{TRANSFERRED}\nstream_output = true\nstream_error = true"
# Runs that fail on one machine and succeed on another would have the first set aside.
ON_ONE_MACHINE = 'requirements = regexp("^worker2", TARGET.Machine) =!= true'
in_every_way = pytest.mark.parametrize(
    "way",
    [IN_PLACE, TRANSFERRED, STREAMED, "universe = local"],
    ids=["in place", "transferred", "streamed", "local"],
)


@pytest.fixture
def start(submit, tmp_path):
    def start(script, *lines, count=1):
        (tmp_path / "job.sh").write_text(f"#!/bin/sh\nHERE={tmp_path}\n{script}\n")
        (tmp_path / "job.sh").chmod(0o755)
        usual = ["executable = job.sh", "log = log", ON_ONE_MACHINE]
        return submit("\n".join([*usual, *lines, f"queue {count}\n"]))

    return start


@pytest.fixture
def run(start, pool, tmp_path):
    def run(script, *lines, count=1, log="log"):
        cluster = start(script, *lines, count=count)
        pool.run("condor_wait", "-wait", 150, log, cluster, cwd=tmp_path)
        return cluster

    return run


def texts(folder, pattern):
    return {path.name: path.read_text() for path in folder.glob(pattern)}


@in_every_way
def test_a_removed_run_keeps_the_earlier_output(start, pool, tmp_path, way):
    write_files(tmp_path, {"out": "good"})
    script = "echo half; echo why >&2; touch $HERE/started; sleep 200"
    cluster = start(script, way, "output = out", "error = out")
    wait_until((tmp_path / "started").exists, "the start")
    pool.run("condor_rm", cluster)
    wait_until(lambda: not pool.run("condor_q", cluster, "-af", "ProcId").stdout, "the removal")
    stopped = f".out.stopped-{cluster}.0"
    assert texts(tmp_path, "*out*") == {"out": "good", stopped: "half\nwhy\n"}
    assert stopped in (tmp_path / "log").read_text()
    assert not texts(tmp_path, ".kuntur-*")


@in_every_way
def test_a_held_run_keeps_the_earlier_error_until_the_job_ends(start, pool, tmp_path, way):
    write_files(tmp_path, {"err": "good"})
    script = "[ -e $HERE/started ] && echo new >&2 && exit; echo half >&2; touch $HERE/started"
    cluster = start(f"{script}; sleep 200", way, "error = err", "output = /dev/null")
    wait_until((tmp_path / "started").exists, "the start")
    pool.run("condor_hold", cluster)
    kept = {"err": "good", f".err.stopped-{cluster}.0": "half\n"}
    wait_until(lambda: "is kept as" in (tmp_path / "log").read_text(), "the run's end")
    wait_until(lambda: texts(tmp_path, "*err*") == kept, "the earlier file")
    pool.run("condor_release", cluster)
    pool.run("condor_wait", "-wait", 150, "log", cwd=tmp_path)
    wait_until(lambda: texts(tmp_path, "*err*") == {"err": "new\n"}, "the copies' removal")
    assert pool.run("condor_history", cluster, "-af", "OutputNotice").stdout == "undefined\n"


@in_every_way
def test_only_a_success_replaces_the_earlier_output_for_good(run, tmp_path, way):
    write_files(tmp_path, {"out": "good"})
    script = "mkdir $HERE/tried && echo bad && exit 1; cp $HERE/.out.before-* $HERE/seen; echo new"
    run(script, way, "output = out", "max_retries = 1")
    assert (tmp_path / "seen").read_text() == "good"
    wait_until(lambda: texts(tmp_path, "*out*") == {"out": "new\n"}, "the copy's removal")
    assert not texts(tmp_path, ".kuntur-*")


@pytest.mark.parametrize("way", [IN_PLACE, "universe = local"])
def test_a_run_that_cannot_start_keeps_the_earlier_output(start, pool, tmp_path, way):
    write_files(tmp_path, {"out": "good", "broken": "#!/no/such/interpreter\n"})
    (tmp_path / "broken").chmod(0o755)
    cluster = start("", way, "executable = broken", "output = out")
    wait_until(lambda: "Job was held" in (tmp_path / "log").read_text(), "the hold")
    pool.run("condor_rm", cluster)
    assert texts(tmp_path, "*out*") == {"out": "good"}


def test_a_reader_of_the_earlier_output_sees_the_new_one(run, tmp_path):
    write_files(tmp_path, {"out": "good"})
    with (tmp_path / "out").open() as following:
        run("echo new", IN_PLACE, "output = out")
        assert following.read() == "new\n"


@pytest.mark.parametrize(
    "way", [IN_PLACE, TRANSFERRED, STREAMED, "when_to_transfer_output = ON_EXIT_OR_EVICT"]
)
def test_a_retry_can_add_to_the_last_runs_stderr(run, tmp_path, way):
    write_files(tmp_path, {"err": "of another job\n"})
    script = "echo try >&2; mkdir $HERE/tried 2>/dev/null && exit 1; echo done >&2"
    run(script, way, "error = err", "max_retries = 1", "erase_output_and_error_on_restart = false")
    assert (tmp_path / "err").read_text() == "try\ntry\ndone\n"
    assert not texts(tmp_path, ".kuntur-*")


@pytest.mark.parametrize("lines", [TRANSFERRED, "transfer_output_files = r.dat"])
def test_jobs_that_share_names_keep_every_result(run, pool, tmp_path, lines):
    lines = [lines, "arguments = $(Process)", "output = all.out"]
    cluster = run("echo $1; echo $1 >r.dat", *lines, count=3)
    for pattern in ("all.*", "r.*"):
        assert sorted(texts(tmp_path, pattern).values()) == ["0\n", "1\n", "2\n"]
    for name, text in texts(tmp_path, "r.job*").items():
        assert name == f"r.job{cluster}.{text.strip()}.dat"
        assert f"r.dat is kept as {name}" in (tmp_path / "log").read_text()
        assert name in pool.run("condor_history", cluster, "-af", "OutputNotice").stdout
    assert f"r.job{cluster}." in pool.run("kuntur", "why", cluster).stdout


@pytest.mark.parametrize("way", [IN_PLACE, TRANSFERRED])
def test_nodes_that_share_an_output_each_keep_theirs(run, tmp_path, way):
    gang = ["universe = parallel", "machine_count = 2", '+ParallelShutdownPolicy = "WAIT_FOR_ALL"']
    run("echo $_CONDOR_PROCNO", way, *gang, "output = out")
    assert texts(tmp_path, "out*") == {"out": "0\n", "out.node1": "1\n"}


def test_a_rerun_does_not_replace_another_jobs_result(run, pool, tmp_path):
    script = "echo $1 >r; [ $1 = 0 ] || [ -e $HERE/mended ] || { rm r; exit 1; }"
    cluster = run(script, TRANSFERRED, "arguments = $(Process)", count=2)
    (tmp_path / "mended").touch()
    pool.run("kuntur", "rerun", cluster, cwd=tmp_path)
    pool.run("condor_wait", "-wait", 150, "log", cwd=tmp_path)
    assert (tmp_path / "r").read_text() == "0\n"
    assert [*texts(tmp_path, "r.job*").values()] == ["1\n"]


def test_remaps_work_on_a_shared_file_system(run, tmp_path):
    run("echo 1 >out.dat", 'transfer_output_remaps = "out.dat = results/$(Process)"', count=2)
    assert texts(tmp_path, "results/*") == {"0": "1\n", "1": "1\n"}
    assert not (tmp_path / "out.dat").exists()


@in_every_way
@pytest.mark.parametrize("umask", [0o077, 0o002])
def test_missing_folders_are_made_and_all_follows_the_umask(run, tmp_path, way, umask):
    lines = [way, "output = o/deep/out", "error = e/err", "log = l/log"]
    before = os.umask(umask)
    try:
        run("echo 1 >result", *lines, log="l/log")
    finally:
        os.umask(before)
    for names, mode in [("o o/deep e l", 0o777), ("o/deep/out e/err l/log result", 0o666)]:
        modes = {name: stat.S_IMODE((tmp_path / name).stat().st_mode) for name in names.split()}
        assert modes == dict.fromkeys(modes, mode & ~umask)


@pytest.fixture
def small_disk(tmp_path):
    (folder := tmp_path / "disk").mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder])
    need(mount.returncode == 0, "the right to mount")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_outputs_wait_for_room_for_as_long_as_their_job_ran(start, pool, tmp_path, small_disk):
    (small_disk / "filler").write_bytes(bytes(16 * 2**20))
    script = "echo $1 >> $HERE/runs; echo said; head -c $2 /dev/zero > $1.dat; sleep $3"

    def job(name, size, seconds, way=TRANSFERRED):
        lines = [f"initialdir = {small_disk}", f"log = {tmp_path}/log", f"output = {name}.out"]
        return start(script, way, *lines, f"arguments = {name} {size} {seconds}")

    def shown(cluster, attribute):
        return pool.run("condor_q", cluster, "-af", attribute).stdout

    waiting = [job("small", 9, 15), job("large", 3_000_000, 15), job("live", 9, 15, STREAMED)]
    for cluster in [job("brief", 9, 0), job("huge", 20_000_000, 5)]:
        wait_until(lambda c=cluster: "No space" in shown(c, "HoldReason"), "a hold")
    for cluster in waiting:
        wait_until(lambda c=cluster: "No space" in shown(c, "OutputDelayReason"), "a wait")
    assert "wait for room" in pool.run("kuntur", "why", waiting[0]).stdout
    (small_disk / "filler").unlink()
    for cluster in waiting:
        pool.run("condor_wait", "-wait", 60, tmp_path / "log", cluster)
    sizes = {path.name: path.stat().st_size for path in small_disk.iterdir()}
    assert not [*small_disk.glob(".kuntur-*")]
    for name, size in [("small", 9), ("large", 3_000_000), ("live", 9)]:
        assert (sizes[f"{name}.dat"], (small_disk / f"{name}.out").read_text()) == (size, "said\n")
        assert (tmp_path / "runs").read_text().count(name) == 1
    assert (tmp_path / "log").read_text().count("outputs wait for room") == 4
