"""GPUs and other resources, on two workers of one host."""

from support.waiting import wait_until

REPORT = """#!/bin/sh
echo 'DetectedGPUs = "GPU-big, GPU-other, GPU-small"'
echo 'GPU_big = [ DeviceName = "Big"; Capability = 8.0; GlobalMemoryMb = 40960 ]'
echo 'GPU_other = [ DeviceName = "Small"; Capability = 7.5; GlobalMemoryMb = 8192 ]'
echo 'GPU_small = [ DeviceName = "Small"; Capability = 7.5; GlobalMemoryMb = 8192 ]'
"""
WAITER = """#!/bin/sh
echo "[$CUDA_VISIBLE_DEVICES]" >> started
while [ ! -e "go$1" ]; do sleep 0.1; done
"""


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return path


def equip(pool, folder, lines, totals):
    script(folder / "waiter", WAITER)
    pool.use(lines)
    wait_until(lambda: pool.run("condor_status", "-af", "TotalGPUs").stdout.split() == totals)


def submit(pool, folder, *lines, count=1):
    text = "\n".join(["executable = waiter", "log = job.log", *lines, f"queue {count}"])
    return pool.submit(text, folder)


def started(folder, count):
    file = folder / "started"
    wait_until(lambda: file.exists() and len(file.read_text().split()) >= count, "jobs to start")
    return file.read_text().split()


def test_choosy_jobs_take_turns_on_the_one_gpu_that_suits(reconfigurable_pool, tmp_path):
    pool, inventory = reconfigurable_pool, script(tmp_path / "inventory", REPORT)
    lines = [f"MACHINE_RESOURCE_INVENTORY_GPUs = {inventory}"]
    equip(pool, tmp_path, lines, ["2", "1"])
    choosy = ["request_GPUs = 1", "gpus_minimum_memory = 16G", "arguments = $(Process)"]
    cluster = submit(pool, tmp_path, *choosy, count=2)
    assert started(tmp_path, 1) == ["[GPU-big]"]
    waiting = pool.run("condor_q", "-better-analyze", f"{cluster}.1").stdout
    assert "1 match and are already running your jobs" in waiting

    pool.use(lines, restart=["startd"])
    submit(pool, tmp_path, "request_GPUs = 1", count=3)
    assert sorted(started(tmp_path, 3)) == ["[GPU-big]", "[GPU-other]", "[GPU-small]"]
    assert "40.0 GB Big" in pool.run("condor_status", "-gpus").stdout

    (tmp_path / "go0").touch()
    assert started(tmp_path, 4)[3] == "[GPU-big]"
    pool.run("condor_wait", "job.log", f"{cluster}.0", cwd=tmp_path)
    rows = [line.split() for line in (tmp_path / "job.log").read_text().splitlines()]
    assert ["GPUs", ":", "1", "1", '"GPU-big"'] in rows


def test_a_match_macro_names_the_jobs_own_gpu(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    equip(pool, tmp_path, ["MACHINE_RESOURCE_GPUs = GPU-a, GPU-b, GPU-c"], ["2", "1"])
    script(tmp_path / "waiter", WAITER.replace("$CUDA_VISIBLE_DEVICES", "$2,$OWN"))
    lines = ["arguments = 0 $$(GPUs):$$(AssignedGPUs)", "environment = OWN=$$(AssignedGPUs)"]
    submit(pool, tmp_path, "request_GPUs = 1", *lines, count=3)
    assert sorted(started(tmp_path, 3)) == [f"[1:GPU-{each},GPU-{each}]" for each in "abc"]


def test_other_jobs_go_elsewhere_first_and_see_no_gpu(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    equip(pool, tmp_path, ["MACHINE_RESOURCE_GPUs = GPU-only"], ["1", "0"])
    cluster = submit(pool, tmp_path, "environment = CUDA_VISIBLE_DEVICES=GPU-only", count=5)
    assert started(tmp_path, 5) == ["[]"] * 5

    def workers():
        hosts = pool.run("condor_q", cluster, "-af", "RemoteHost").stdout.split()
        return sorted(host.partition("@")[2].partition(".")[0] for host in hosts)

    wait_until(lambda: workers() == ["worker1", *["worker2"] * 4], "the jobs' machines")


def test_a_declared_resource_limits_the_jobs_that_request_it(reconfigurable_pool, tmp_path):
    pool = reconfigurable_pool
    equip(pool, tmp_path, ["MACHINE_RESOURCE_Seats = 3", "MACHINE_RESOURCE_GPUs = 2"], ["1", "1"])
    submit(pool, tmp_path, "request_seats = 2", count=3)
    free = ("condor_status", "-constraint", "PartitionableSlot", "-af", "Seats")
    wait_until(lambda: pool.run(*free).stdout.split() == ["1", "1"], "a job on each worker")
    assert len(started(tmp_path, 2)) == 2
    (tmp_path / "go").touch()
    pool.run("condor_wait", "job.log", cwd=tmp_path)
    assert len(started(tmp_path, 3)) == 3
