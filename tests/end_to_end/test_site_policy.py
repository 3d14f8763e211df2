"""A site's policy and the bound on its history, as they take effect at condor_reconfig."""

import getpass
import os
import signal

import pytest
from support.waiting import wait_until
from support.web import Server

TRUE = "executable = /bin/true\n"
SMALL = [
    "SUBMIT_REQUIREMENT_NAMES = Small Named",
    "SUBMIT_REQUIREMENT_Small = RequestMemory <= 100",
    'SUBMIT_REQUIREMENT_Small_REASON = strcat(RequestMemory, " MiB is too much")',
    "SUBMIT_REQUIREMENT_Named = JobBatchName =!= undefined",
    "SUBMIT_REQUIREMENT_Named_IS_WARNING = true",
]


@pytest.fixture
def site(reconfigurable_pool):
    yield reconfigurable_pool
    reconfigurable_pool.use([])  # or a barred user could not empty the queue


def refusal(pool, *command, **options):
    result = pool.run(*command, check=False, **options)
    assert result.returncode == 1
    return result.stderr


def queued(pool, *arguments):
    return pool.run("condor_q", *arguments).stdout.split()


def past(pool, cluster, *names):
    return pool.run("condor_history", cluster, "-af", *names).stdout.split()


def test_a_barred_user_is_refused_at_every_door_until_the_bar_is_lifted(site, tmp_path):
    held = site.submit(f"{TRUE}hold = true\nqueue", tmp_path)
    spooled = site.run("condor_submit", "-spool", "-terse", "-", input=f"{TRUE}queue", cwd=tmp_path)
    spooled = spooled.stdout.split()[0]
    (tmp_path / "gate").write_text(
        f"#!/bin/sh\ntouch {tmp_path}/began\nuntil [ -e {tmp_path}/open ]; do sleep 0.1; done\n"
    )
    (tmp_path / "gate").chmod(0o755)
    (tmp_path / "a.sub").write_text("executable = gate\nqueue")
    (tmp_path / "b.sub").write_text(f"{TRUE}output = b.out\nqueue")
    (tmp_path / "x.dag").write_text("JOB A a.sub\nJOB B b.sub\nPARENT A CHILD B\n")
    (tmp_path / "y.dag").write_text("JOB B b.sub\n")
    site.run("condor_submit_dag", "x.dag", cwd=tmp_path)
    wait_until((tmp_path / "began").exists, timeout=120)
    site.use([f"DENY_WRITE = {getpass.getuser()}@*"])
    for command in (
        ["condor_submit", "b.sub"],
        ["condor_submit_dag", "y.dag"],
        ["condor_qedit", held, "A", "1"],
        ["condor_release", held],
    ):
        assert "is barred by DENY_WRITE" in refusal(site, *command, cwd=tmp_path)
    wait_until(lambda: queued(site, spooled, "-af", "JobStatus") == ["4"])
    site.run("condor_transfer_data", spooled, cwd=tmp_path)
    wait_until(lambda: not queued(site, spooled, "-af", "JobStatus"))
    with Server(site) as server:
        assert "is barred by DENY_WRITE" in server.client().act("release", f"{held}.0").text

    site.configure(["DENY_WRITE = somebody"])
    assert "line" in refusal(site, "condor_reconfig")
    os.kill(site.pid("schedd"), signal.SIGHUP)
    wait_until(lambda: "reconfig_refused" in site.log("schedd"))
    assert "is barred" in refusal(site, "condor_release", held)

    (tmp_path / "open").touch()
    wait_until(lambda: "is barred" in (tmp_path / "x.dag.dagman.out").read_text(), timeout=120)
    assert not (tmp_path / "b.out").exists()
    site.use([])
    site.run("condor_wait", "x.dag.dagman.log", cwd=tmp_path)
    assert (tmp_path / "b.out").exists()


def test_requirements_hold_for_every_job_and_every_edit(site, tmp_path):
    older = site.submit(f"{TRUE}hold = true\nrequest_memory = 500\nqueue", tmp_path)
    site.use([*SMALL, "IMMUTABLE_JOB_ATTRS = Project"])
    sweep = f"{TRUE}hold = true\nmax_materialize = 1\nrequest_memory = $(Process) + 1\nqueue "
    assert "101 MiB is too much" in refusal(
        site, "condor_submit", "-", input=f"{sweep}101", cwd=tmp_path
    )
    assert queued(site, "-af", "ClusterId") == [str(older)]
    done = site.run("condor_submit", "-terse", "-", input=f"{sweep}100", cwd=tmp_path)
    assert done.stderr.count("WARNING: Submit requirement Named not met.") == 1
    cluster = done.stdout.partition(".")[0]
    site.run("condor_qedit", cluster, "Need", "50", "RequestMemory", "Need")
    for edit in (["RequestMemory", "200"], ["Need", "200"]):
        assert "200 MiB is too much" in refusal(site, "condor_qedit", cluster, *edit)
    assert "IMMUTABLE_JOB_ATTRS" in refusal(site, "condor_qedit", cluster, "project", "1")
    site.run("condor_qedit", older, "JobPrio", "1")
    assert "too much" in refusal(site, "condor_qedit", older, "RequestMemory", "900")


def test_a_warning_for_a_dags_nodes_is_in_its_log_once(site, tmp_path):
    site.use([*SMALL, "SUBMIT_REQUIREMENT_Small = true", "SUBMIT_REQUIREMENT_Named = false"])
    (tmp_path / "a.sub").write_text(f"{TRUE}queue")
    (tmp_path / "a.dag").write_text("JOB a a.sub\nJOB b a.sub\nPARENT a CHILD b\n")
    site.run("condor_submit_dag", "a.dag", cwd=tmp_path)
    site.run("condor_wait", "a.dag.dagman.log", cwd=tmp_path)
    assert (tmp_path / "a.dag.dagman.out").read_text().count("requirement Named not met") == 1


def test_a_transform_changes_each_job_once_even_in_a_rerun(site, tmp_path):
    statements = [
        "COPY Requirements Asked",
        "SET Requirements Asked && TARGET.Cpus > 0",
        "EVALSET Twice Number * 2",
        'EVALSET AccountingGroup strcat("physics.", Owner)',
    ]
    site.use(["JOB_TRANSFORM_NAMES = T", "JOB_TRANSFORM_T @=end", *statements, "@end"])
    cluster = site.submit("executable = /bin/false\n+Number = $(Process)\nqueue 3", tmp_path)
    wait_until(lambda: sorted(past(site, cluster, "Twice")) == ["0", "2", "4"])
    site.run("kuntur", "rerun", cluster)
    wait_until(lambda: sorted(past(site, int(cluster) + 1, "Twice")) == ["0", "2", "4"])
    assert set(past(site, int(cluster) + 1, "AccountingGroup")) == {f"physics.{getpass.getuser()}"}


def test_jobs_start_through_the_wrapper_or_not_at_all(site, tmp_path):
    wrapper = tmp_path / "wrapper"
    wrapper.write_text(
        '#!/bin/sh\n[ "$2" = bad ] && echo no licence >"$_CONDOR_WRAPPER_ERROR_FILE" && exit 1\n'
        'echo wrapped; exec "$@"\n'
    )
    wrapper.chmod(0o755)
    site.use([f"USER_JOB_WRAPPER = {wrapper}", "MAX_SHADOW_EXCEPTIONS = 1"])
    echo = "executable = /bin/echo\nlog = log\n"
    for universe in ("vanilla", "local"):
        text = f"{echo}universe = {universe}\narguments = \"'a  b'\"\noutput = {universe}\nqueue"
        site.submit(text, tmp_path)
    site.run("condor_wait", "log", cwd=tmp_path)
    assert (
        (tmp_path / "vanilla").read_text() == (tmp_path / "local").read_text() == "wrapped\na  b\n"
    )

    def hold_reason():
        cluster = site.submit(f"{echo}arguments = bad\nqueue", tmp_path)
        return " ".join(wait_until(lambda: queued(site, cluster, "-hold", "-af", "HoldReason")))

    assert "USER_JOB_WRAPPER failed: no licence" in hold_reason()
    wrapper.unlink()
    assert "USER_JOB_WRAPPER cannot be run" in hold_reason()


def test_a_shell_and_chirp_are_held_to_the_policy_too(need_programs, site, tmp_path):
    need_programs("ssh")
    (wrapper := tmp_path / "wrapper").write_text('#!/bin/sh\nWRAPPED=yes exec "$@"\n')
    wrapper.chmod(0o755)
    site.use([*SMALL, f"USER_JOB_WRAPPER = {wrapper}"])
    words = ("condor_submit", "-interactive", "request_memory=64", "want_io_proxy=true")
    typed = """echo wrapped $WRAPPED
        for size in 80 200; do condor_chirp set_job_attr RequestMemory $size; done
        condor_chirp get_job_attr RequestMemory"""
    ran = site.run(*words, cwd=tmp_path, input=typed)
    assert ran.stdout.endswith("wrapped yes\n80\n") and "200 MiB is too much" in ran.stderr


def test_a_bounded_history_keeps_the_newest_jobs_and_how_their_clusters_fared(site, tmp_path):
    site.use(["MAX_HISTORY_LOG = 200 KB", "MAX_HISTORY_ROTATIONS = 0"])
    padding = f'+Padding = "{"x" * 999}$(Process)"'
    sweep = f"{TRUE}noop_job = true\nnoop_job_exit_code = {{}}\n{padding}\nqueue 400"

    def follower_of(exit_code):
        cluster = site.submit(sweep.format(exit_code), tmp_path)
        wait_until(lambda: 0 < len(kept := past(site, cluster, "ProcId")) < 200 and "399" in kept)
        return cluster, site.submit(f"{TRUE}after_clusters = {cluster}\nqueue", tmp_path)

    _, follower = follower_of("0")
    wait_until(lambda: past(site, follower, "ExitCode") == ["0"])
    cluster, follower = follower_of("$(Process) == 0 ? 1 : 0")
    reason = wait_until(lambda: queued(site, follower, "-hold", "-af", "HoldReason"))
    assert "has dropped 1 of the jobs" in " ".join(reason)
    assert "cannot be run again" in site.run("kuntur", "rerun", cluster, check=False).stderr
    assert "so they have no rows" in site.run("kuntur", "results", cluster).stderr
    files = (site.home / "spool").glob("history.sqlite*")
    assert sum(each.stat().st_size for each in files) < 400_000
