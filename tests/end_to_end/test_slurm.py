"""A pool with no workers of its own, which gets them from a real Slurm, over TLS."""

import json
import os
import signal

import psutil
import pytest
from support.explaining import Desk
from support.pool import Pool
from support.slurm import SlurmCluster
from support.waiting import wait_until
from support.web import Server

from kuntur.deploy.borrowed.batch.control import check_reachable
from kuntur.deploy.borrowed.control import source_statuses
from kuntur.deploy.home import Home, PoolError

# It exits with 0 when it is told to leave, as if it were done.
UNTIL_GO = "trap 'exit 0' TERM; until [ -e go ]; do sleep 0.2; done; echo $1 >> results"
PATIENCE = 180


@pytest.fixture(scope="module")
def slurm(needs_root, need_programs):
    with SlurmCluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def empty_pool(slurm, tmp_path_factory):
    with Pool(tmp_path_factory.mktemp("it's 100% slurm"), workers=0, listen="127.0.0.2") as pool:
        pool.env |= slurm.env  # which the pool's daemons lack
        yield pool


@pytest.fixture
def desk(empty_pool, slurm, tmp_path):
    yield Desk(empty_pool, tmp_path)
    empty_pool.run("condor_rm", "-all", check=False)
    empty_pool.run("kuntur", "workers", "remove", "slurm")
    wait_until(lambda: not slurm.jobs(), "the allocations to go with their source")


def add(desk, options, *arguments, check=True):
    words = *options.split(), "--", *arguments
    return desk.run("kuntur", "workers", "add", "slurm", *words, check=check)


def await_text(desk, words):
    seen = []

    def found():
        seen[:] = (each.text for each in source_statuses(Home(desk.pool.home)))
        return words in seen[0] and seen[0]

    return wait_until(found, (words, "but saw", seen), PATIENCE)


def await_starts(desk, number):
    log = desk.folder / "log"
    wait_until(lambda: log.read_text().count("Job executing") >= number, "starts", PATIENCE)


def processes_of(slurm, allocation):
    listed = slurm.run("scontrol", "show", "job", allocation)
    name = listed.partition("JobName=")[2].split()[0].partition("-")[2]
    return [each for each in psutil.process_iter(["cmdline"]) if name in str(each.info["cmdline"])]


def test_a_sweep_outlives_allocations_that_are_cancelled_killed_and_timed_out(desk, slurm):
    add(desk, "--cpus 2 --max 3 --idle 1s", f"--export=ALL,TMPDIR={slurm.folder}")
    cluster = desk.submit("log = log\nmax_retries = 0", UNTIL_GO, queue=30)
    await_starts(desk, 6)
    cancelled, killed, timed_out = slurm.jobs()
    slurm.run("scontrol", "update", f"JobId={timed_out}", "EndTime=now+1")
    slurm.run("scancel", cancelled)
    for process in processes_of(slurm, killed):
        if "agent" not in str(process.info["cmdline"]):
            process.kill()
    wait_until(lambda: slurm.jobs("TIMEOUT") == [timed_out], "the time limit", PATIENCE)
    await_starts(desk, 12)
    (desk.folder / "go").touch()
    desk.run("condor_wait", "-wait", PATIENCE, "log")

    assert sorted(map(int, (desk.folder / "results").read_text().split())) == list(range(30))
    ends = ("ExitCode", "NumJobCompletions", "NumStartFailures ?: 0", "FailedRuns ?: 0")
    assert desk.run("condor_history", cluster, "-af", *ends).stdout == "0 1 0 0\n" * 30
    assert (desk.folder / "log").read_text().count("Job was evicted") == 6
    wait_until(lambda: not slurm.jobs(), "idle allocations to be given back")
    wait_until(lambda: not list(desk.pool.home.glob("sources/*/*.grant")), "credentials to end")
    assert not list(slurm.folder.glob("kuntur-*"))


def test_a_worker_offers_its_allocation_and_lets_jobs_save_before_the_end(desk, slurm):
    add(desk, "--cpus 3 --time 20s", "--gres=gpu:1")
    too_long = desk.submit("allowed_job_duration = 1h")
    too_big = desk.submit("request_gpus = 2")
    assert "none is asked for" in desk.warnings
    desk.await_cause(too_long, "too-long")
    desk.await_cause(too_big, "too-big")
    assert not slurm.jobs()

    transfer = "should_transfer_files = YES\nwhen_to_transfer_output = ON_EXIT_OR_EVICT"
    script = """[ -e state ] && exec cat state
        trap 'sleep 1; echo "saved on GPU $CUDA_VISIBLE_DEVICES" > state; exit 0' TERM
        while :; do sleep 0.2; done"""
    desk.submit(f"log = log\noutput = out\nrequest_gpus = 1\n{transfer}", script)
    await_starts(desk, 1)
    sizes = ("TotalCpus", "TotalMemory", "TotalGPUs", "TimeToLive <= 16")
    shown = desk.run("condor_status", "-constraint", "PartitionableSlot", "-af", *sizes).stdout
    assert shown == "3.0 900 1 true\n"
    desk.run("condor_wait", "-wait", PATIENCE, "log")
    assert (desk.folder / "out").read_text() == "saved on GPU 0\n"
    assert "near its time limit" in (desk.folder / "log").read_text()


def test_pending_allocations_outlast_outages_and_go_with_the_demand(desk, slurm):
    comment = "it's $(touch x); `y`\n#SBATCH --exclusive"
    add(desk, "--cpus 2 --max 5", "--hold", f"--comment={comment}")
    cluster = desk.submit("", queue=5)
    waiting = "waiting for Slurm: 3 allocations pending (JobHeldUser)"
    await_text(desk, waiting)
    assert waiting in desk.run("kuntur", "workers", "list").stdout
    assert waiting in desk.await_cause(cluster, "allocation")["summary"]
    with Server(desk.pool) as server:
        client = server.client()
        assert waiting in client.get("/").text
        assert waiting in client.get("/machines").text
    pending = slurm.jobs()
    assert slurm.run("squeue", "-h", "-j", pending[0], "-o", "%k") == f"{comment}\n"
    script = slurm.run("scontrol", "write", "batch_script", pending[0], "-")
    for grant in desk.pool.home.glob("sources/*/*.grant"):
        url = json.loads(grant.read_text())["credentials"]["collector"]
        assert url.partition("@")[0].rpartition(":")[2] not in script

    slurm.controller.send_signal(signal.SIGSTOP)
    try:
        os.kill(desk.pool.pid("sources"), signal.SIGKILL)
        await_text(desk, "Slurm does not answer")
    finally:
        slurm.controller.send_signal(signal.SIGCONT)
    await_text(desk, waiting)
    assert slurm.jobs() == pending

    desk.run("condor_rm", cluster)
    wait_until(lambda: not slurm.jobs(), "the pending allocations to be cancelled")


def test_failures_pause_the_source_with_slurms_words_until_it_is_resumed(desk, slurm):
    mistyped = add(desk, "", "--partitoin=late", check=False)
    assert (mistyped.returncode, "unrecognized option" in mistyped.stderr) == (1, True)
    for words in (["--exclusive", "/bin/true"], ["--account"]):
        stray = add(desk, "", *words, check=False)
        assert (stray.returncode, "neither an option" in stray.stderr) == (1, True)
    assert "invalid partition" in add(desk, "", "--partition=late").stderr
    cluster = desk.submit("log = log")
    assert "invalid partition specified: late" in await_text(desk, "paused")
    assert "kuntur workers resume slurm" in desk.await_cause(cluster, "source-failed")["summary"]
    slurm.run("scontrol", "create", "PartitionName=late", "Nodes=ALL", "State=UP")
    desk.run("kuntur", "workers", "resume", "slurm")
    desk.run("condor_wait", "-wait", PATIENCE, "log")


def test_workers_that_cannot_start_pause_the_source_with_their_last_words(desk):
    add(desk, "--max 3", "--export=ALL,_CONDOR_MEMORY=plenty")
    desk.submit("", queue=3)
    text = await_text(desk, "paused")
    assert "FAILED" in text
    assert "plenty" in text


def test_a_pool_on_loopback_says_that_other_hosts_could_not_reach_it(empty_pool):
    with pytest.raises(PoolError, match=r"such as gpu07, could not reach it.*--listen ADDRESS"):
        check_reachable(Home(empty_pool.home), ["127.0.0.1", "gpu07"])
