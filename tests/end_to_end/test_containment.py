"""Real jobs that pass their limits, and others that only seem to, with cgroups and without."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from support.needs import need
from support.waiting import wait_until

HELD, COMPLETED = 5, 4

PRELUDE = """\
import mmap, os, threading, time
def hold(megabytes):
    return bytearray(b"x") * (megabytes * 2**20)
def until_removed():
    time.sleep(600)
print("so far", flush=True)
"""
JOBS = {
    "hog": ("request_memory = 40", "a = hold(150); until_removed()"),
    "hog_child": ("request_memory = 40", "a = os.fork() or hold(150); until_removed()"),
    "told": ("request_memory = 40", "a = hold(96); time.sleep(2)"),
    "reserves": (
        "request_memory = 40",
        "a = mmap.mmap(-1, 2**30, mmap.MAP_PRIVATE); time.sleep(2)",
    ),
    "shares": ("request_memory = 80", "a = hold(40); os.fork(); os.fork(); time.sleep(3)"),
    "caches": (
        "request_memory = 40",
        "f = open(os.environ['TMPDIR'] + '/big', 'w+b')\n"
        "for _ in range(150): f.write(hold(1))\n"
        "m = mmap.mmap(f.fileno(), 0, prot=mmap.PROT_READ); m[::4096]; time.sleep(2)",
    ),
    "defaulted": ("", "a = hold(200); time.sleep(2)"),
    "fills": ("request_disk = 2MB", "open('f', 'wb').write(hold(9)); time.sleep(4)"),
    "fills_at_once": ("request_disk = 2MB", "open('f', 'wb').write(hold(9))"),
    "threads": (
        "",
        "for _ in range(100): threading.Thread(target=until_removed, daemon=True).start()\n"
        "until_removed()",
    ),
}
JAVA = "class Main { public static void main(String[] a) throws Exception { Thread.sleep(1500); } }"


class Jobs:
    def __init__(self, pool, folder):
        self.pool = pool
        self.folder = folder

    def submit(self, jobs):
        text = f"executable = {sys.executable}\ntransfer_executable = false\n"
        text += 'should_transfer_files = YES\ntransfer_output_files = ""\n'
        for name, (request, code) in jobs.items():
            (self.folder / f"{name}.py").write_text(PRELUDE + code)
            text += f"request_memory =\nrequest_disk =\n{request}\nbatch_name = {name}\n"
            text += f"arguments = -S {self.folder}/{name}.py\noutput = {name}.out\nqueue\n"
        return self.pool.submit(text, self.folder)

    def ads(self, command, cluster):
        return json.loads(self.pool.run(command, cluster, "-json").stdout or "[]")

    def fates(self, cluster):
        def settled():
            return all(ad["JobStatus"] == HELD for ad in self.ads("condor_q", cluster))

        wait_until(settled, "every job to end or be held", timeout=180)
        ads = self.ads("condor_q", cluster) + self.ads("condor_history", cluster)
        return {ad["JobBatchName"]: ad for ad in ads}


@pytest.fixture
def jobs(reconfigurable_pool, tmp_path):
    return Jobs(reconfigurable_pool, tmp_path)


def cgroup_folders(pool):
    logs = (pool.home / "log").glob("startd*.log")
    lines = [line for log in logs for line in log.read_text().splitlines() if "limits_by" in line]
    return {Path(folder) for line in lines for folder in json.loads(line).get("folders", ())}


@pytest.mark.parametrize("means", ["cgroups", "sampling"])
def test_only_jobs_that_really_pass_a_limit_are_held(need_programs, jobs, means):
    need_programs("java")
    if means == "cgroups":
        need(cgroup_folders(jobs.pool), "cgroups that it may write to")
        jobs.pool.use(["JOB_MAX_PROCESSES = 64"])
    else:
        jobs.pool.use(["JOB_MAX_PROCESSES = 64", "BASE_CGROUP ="], restart=["startd"])
    (jobs.folder / "Main.java").write_text(JAVA)
    java = f"os.execvp('java', ['java', '-Xmx32g', '-Xms16m', '{jobs.folder}/Main.java'])"
    fates = jobs.fates(jobs.submit(JOBS | {"java": ("request_memory = 300", java)}))

    for name in fates.keys() - {"hog", "hog_child", "threads"}:
        assert (name, fates[name]["JobStatus"], fates[name].get("ExitCode")) == (name, COMPLETED, 0)
    assert fates["shares"]["ResidentSetSize"] < 80 * 1024
    for name in ("hog", "hog_child"):
        assert fates[name]["HoldReasonCode"] == 34
        assert (jobs.folder / f"{name}.out").read_text() == "so far\n"
        assert (
            "request_memory of 40 MB and its slot's 128 MB. Peak usage: "
            in fates[name]["HoldReason"]
        )
        assert fates[name]["ResidentSetSize"] > 128 * 1024
    if means == "cgroups":
        assert fates["threads"]["ExitCode"] == 1  # the kernel refused it a thread
    else:
        assert "limit of 64 processes" in fates["threads"]["HoldReason"]


def test_a_job_without_a_request_gives_way_when_the_machine_is_short(jobs):
    jobs.pool.use(["MEMORY = 128", "JOB_DEFAULT_REQUESTMEMORY = 50"])
    fate = jobs.fates(jobs.submit({"big": ("", "a = hold(150); until_removed()")}))["big"]
    assert fate["HoldReasonCode"] == 34
    assert "default request_memory of 50 MB and its slot's 128 MB while the" in fate["HoldReason"]


@pytest.mark.parametrize("setting", ["DISK = 40960", "DISK_LIMIT_POLICY = hard"])
def test_a_running_job_is_stopped_for_disk_only_by_a_shortage_or_the_sites_rule(jobs, setting):
    jobs.pool.use([setting])
    fills = {
        "running": ("request_disk = 2MB", "open('f', 'wb').write(hold(45)); until_removed()"),
        "finished": ("request_disk = 2MB", "open('f', 'wb').write(hold(9))"),
        "sparse": ("request_disk = 2MB", "open('f', 'wb').truncate(2**30); time.sleep(2)"),
    }
    fates = jobs.fates(jobs.submit(fills))
    assert (fates["running"]["HoldReasonCode"], fates["running"]["HoldReasonSubCode"]) == (34, 104)
    assert fates["finished"]["JobStatus"] == fates["sparse"]["JobStatus"] == COMPLETED


def test_a_job_held_at_a_limit_returns_its_unfinished_files_apart_from_results(jobs):
    folder = jobs.folder
    (folder / "result").write_text("of an earlier run")
    code = "os.mkdir('logs'); open('logs/1', 'w').write('step'); open('result', 'w').write('half')"
    (folder / "hog.py").write_text(f"{PRELUDE}{code}; a = hold(150); time.sleep(3)")
    text = f"""
        executable = {sys.executable}
        transfer_executable = false
        arguments = -S {folder}/hog.py
        should_transfer_files = YES
        transfer_output_files = result, logs, never
        request_memory = 40
        batch_name = held
        queue
        transfer_output_files = logs
        retry_request_memory = 256
        batch_name = grows
        queue
    """
    cluster = jobs.pool.submit(text, folder)
    fates, partial = jobs.fates(cluster), folder / f"job{cluster}.0.partial"
    assert fates["held"]["HoldReason"].endswith(f"files are in {partial.name}.")
    assert [(partial / name).read_text() for name in ("result", "logs/1")] == ["half", "step"]
    assert (folder / "result").read_text() == "of an earlier run"
    assert (fates["grows"]["JobStatus"], [*folder.glob("*.partial")]) == (COMPLETED, [partial])


def test_size_is_live_and_limits_outlast_the_startd(jobs):
    pool, go = jobs.pool, jobs.folder / "go"
    code = f"a = hold(50)\nwhile not os.path.exists('{go}'): time.sleep(0.1)\n"
    cluster = jobs.submit({"late": ("request_memory = 90", code + "b = hold(90); until_removed()")})

    def size():
        return float(pool.run("condor_q", "-nobatch", cluster).stdout.split(" R ")[1].split()[1])

    wait_until(lambda: jobs.ads("condor_q", cluster)[0].get("ResidentSetSize", 0) > 50 * 1024)
    assert 50 < size() < 90
    for pid in pool.pids("startd"):
        os.kill(pid, signal.SIGKILL)
    logs = list((pool.home / "log").glob("startd*.log"))
    wait_until(lambda: any(f'"job": "{cluster}.0"' in log.read_text() for log in logs), "adoption")
    go.touch()
    fate = jobs.fates(cluster)["late"]
    assert (fate["HoldReasonCode"], fate["NumJobStarts"]) == (34, 1)
    bases = cgroup_folders(pool)
    wait_until(lambda: not [job for base in bases for job in base.glob("*/")], "cgroups to go")
