"""The users of a shared pool are kept apart, under systemd and version 2 cgroups."""

import pytest

COMPLETED = 4
MIB = 2**20
UNIT = "/sys/fs/cgroup/system.slice/kuntur.service"
UNTIL_GO = "until [ -e ~/go ]; do sleep 0.2; done"


@pytest.fixture(autouse=True)
def no_jobs_left(site):
    yield
    site.shell("condor_rm -all || true; rm -f /home/*/go")
    site.wait_until('[ -z "$(condor_q -allusers -af ClusterId)" ]')


def start(site, user, name, script, *lines):
    """Run a script, after which the job waits for ~/go. Returns its cluster and its process."""
    site.shell(f"rm -f {name}.pid", user)
    cluster = site.submit(user, name, f"{script}\necho $$ >~/{name}.pid\n{UNTIL_GO}", *lines)
    site.wait_until(f"[ -s {name}.pid ]", user)
    return cluster, int(site.shell(f"cat {name}.pid", user))


def restart_startd(site):
    count = """grep -c '"event": "ready"' /var/lib/kuntur/log/startd.log"""
    before = site.shell(count)
    site.shell("kill $(pgrep -x condor_startd)")
    site.wait_until(f"(($({count}) > {before}))")


def cgroup_of(site, pid):
    return "/sys/fs/cgroup" + site.shell(f"cut -d: -f3 /proc/{pid}/cgroup")


def test_what_a_job_leaves_in_temporary_folders_is_its_own_and_goes_with_it(site):
    files = "/tmp/left /var/tmp/left /dev/shm/left"
    script = f"touch {files}; head -c 200M /dev/zero >/dev/shm/left; ipcmk -M 1000"
    cluster, pid = start(site, "alice", "leaves", script, "request_memory = 400")
    assert int(site.shell(f"cat {cgroup_of(site, pid)}/memory.current")) > 200 * MIB
    seek = f"ls {files} 2>/dev/null; ipcs -m | grep ^0x; echo done"
    site.fate(site.submit("bob", "seeks", seek))
    assert site.shell("cat seeks.out", "bob") == "done"
    site.shell("touch go", "alice")
    assert site.fate(cluster)["ResidentSetSize"] >= 200 * 1024
    site.wait_until("awk '/^Shmem:/ { exit $2 > 100000 }' /proc/meminfo")
    site.wait_until("! find /var/lib/kuntur/execute -name left | grep .")


@pytest.mark.parametrize("request_line", ["request_memory = 100", ""])
def test_a_job_that_fills_shared_memory_is_held_and_another_runs_on(site, request_line):
    other, _ = start(site, "bob", "other", "true", "request_memory = 200")
    site.shell("echo 'MEMORY = 1024' >/etc/kuntur/config.d/20-memory.conf; condor_reconfig")
    site.wait_until(f"grep -qx {1024 * MIB} {UNIT}/kuntur.*/memory.max")
    fills = site.submit("alice", "fills", "cat /dev/zero >/dev/shm/all; sleep 600", request_line)
    assert site.fate(fills).get("HoldReasonCode") == 34
    site.shell("touch go", "bob")
    job = site.fate(other)
    assert (job["JobStatus"], job["NumJobStarts"]) == (COMPLETED, 1)


def test_a_logout_leaves_a_jobs_shared_memory_alone(site):
    _, pid = start(site, "alice", "shares", "touch /dev/shm/jobs; ipcmk -M 1000")
    site.shell("touch /dev/shm/logins", "alice")
    site.shell("systemd-run --wait --quiet --uid=alice -p PAMName=login true")
    site.wait_until("[ ! -e /dev/shm/logins ]")
    inside = f"ls /proc/{pid}/root/dev/shm; nsenter --ipc --target={pid} ipcs -m | grep -c ^0x"
    assert site.shell(inside).split() == ["jobs", "1"]


@pytest.mark.parametrize("folder", ["/tmp/alice/run", "/var/tmp/alice", "/dev/shm/alice", "/tmp"])
def test_a_submit_folder_may_be_a_temporary_one(site, folder):
    site.shell(f"mkdir -p {folder}; echo data >{folder}/input", "alice")
    script = f'cp input "$TMPDIR/copy" && cp "$TMPDIR/copy" {folder}/result'
    assert site.fate(site.submit("alice", "copies", script, folder=folder))["ExitCode"] == 0
    assert site.shell(f"cat {folder}/result") == "data"


def test_a_job_cannot_leave_work_with_cron(site):
    site.shell("install -d -m 1777 /var/spool/cron/crontabs; condor_reconfig")
    job = site.fate(site.submit("alice", "plans", "touch /var/spool/cron/crontabs/alice"))
    assert job["ExitCode"] == 1


def test_a_job_cannot_stop_or_kill_its_agent(site):
    job = site.fate(site.submit("bob", "kills", "kill -STOP $PPID; kill -KILL $PPID; exit 3"))
    assert (job["ExitCode"], job["NumJobStarts"]) == (3, 1)


def test_daemons_and_brokers_are_the_last_that_the_kernel_kills(site):
    _, pid = start(site, "alice", "scored", "echo -1 >/proc/self/oom_score_adj")
    vital = "pgrep 'redis-server|beam.smp|condor_(master|schedd|shadow|negotiat|startd)'"
    scores = site.shell(f"for pid in $({vital}); do cat /proc/$pid/oom_score_adj; done").split()
    assert len(scores) >= 7 and set(scores) == {"-900"}
    assert int(site.shell(f"cat /proc/{pid}/oom_score_adj")) > 0
    total = int(site.shell("awk '/^MemTotal:/ { print $2 }' /proc/meminfo")) * 1024
    assert int(site.shell(f"cat {cgroup_of(site, pid)}/../memory.max")) < total


def test_a_restart_keeps_a_jobs_memory_count_and_limits(site):
    script = "head -c 100M /dev/zero >/dev/shm/held"
    cluster, pid = start(site, "alice", "stays", script, "request_memory = 256")
    files = [f"{cgroup_of(site, pid)}/memory.{name}" for name in ("max", "current")]
    for step in ("systemctl stop kuntur", "systemctl start kuntur"):
        site.shell(step)
        limit, used = map(int, site.shell(f"cat {' '.join(files)}").split())
        assert limit == 256 * MIB and used > 100 * MIB
    site.wait_for_pool()
    site.shell("touch go", "alice")
    assert site.fate(cluster)["NumJobStarts"] == 1


def test_a_suspended_job_stays_still_though_it_is_continued(site):
    script = "trap 'touch ~/saved; exit' TERM"
    cluster, pid = start(site, "alice", "frozen", script)
    events = f"{cgroup_of(site, pid)}/cgroup.events"
    for command, frozen in (("condor_suspend", 1), ("condor_continue", 0), ("condor_suspend", 1)):
        site.shell(f"{command} {cluster}")
        site.wait_until(f"grep -qx 'frozen {frozen}' {events}")
    restart_startd(site)
    site.shell(f"kill -CONT {pid}; grep -qx 'frozen 1' {events}")
    site.shell(f"condor_hold {cluster}")
    site.wait_until("[ -e saved ]", "alice")
    assert site.fate(site.submit("alice", "next", "true"))["ExitCode"] == 0


def test_cgroups_that_fail_at_first_are_tried_again_and_the_doctor_tells(site):
    site.shell(f"echo 0 >{UNIT}/cgroup.max.depth")
    restart_startd(site)
    site.wait_until("kuntur doctor | grep 'cgroups: .*cannot use its cgroup'")
    site.shell(f"echo max >{UNIT}/cgroup.max.depth")
    site.wait_until("kuntur doctor | grep '^ok *cgroups: v2'")
    site.shell("kuntur doctor | grep '^ok *isolation: .* /tmp'")
    _, pid = start(site, "alice", "later", "true")
    assert "/job_" in cgroup_of(site, pid)
