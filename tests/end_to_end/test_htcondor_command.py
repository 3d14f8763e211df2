"""The nouns of the `htcondor` command, on a real pool."""

import pytest
from support.waiting import wait_until

GATED = "shell = echo early; echo bad >&2; until [ -e {}/go ]; do sleep 0.1; done; echo late\n"


@pytest.fixture
def htcondor(pool, tmp_path):
    def htcondor(line, status=0):
        result = pool.run("htcondor", *line.split(), cwd=tmp_path, check=False)
        assert status in (None, result.returncode) and "Traceback" not in result.stderr, result
        return result.stdout + result.stderr

    yield htcondor
    pool.run("condor_rm", "-constraint", f'Iwd == "{tmp_path}"', check=False)


def test_a_job_while_it_runs_and_afterwards(pool, htcondor, tmp_path):
    files = "output = out\nerror = err\nlog = log\nqueue\n"
    (tmp_path / "a.sub").write_text(GATED.format(tmp_path) + files)
    cluster = htcondor("job submit a.sub").removeprefix("Job ").removesuffix(" was submitted.\n")
    wait_until(lambda: htcondor(f"job out {cluster}", None) == "early\n", "its first line")
    assert htcondor(f"job status {cluster}").startswith(f"Job {cluster}.0 is currently running.")
    assert htcondor(f"job resources {cluster}.0").startswith("Job is using resource slot")
    (tmp_path / "go").touch()
    pool.run("condor_wait", "log", cwd=tmp_path)
    assert htcondor(f"job out {cluster}.0") == "early\nlate\n"
    assert htcondor(f"job err {cluster}.0") == "bad\n"
    assert htcondor(f"job log {cluster}.0") == (tmp_path / "log").read_text()
    assert htcondor(f"job status {cluster}.0").startswith(f"Job {cluster}.0 has completed.")
    assert "No job found" in htcondor(f"job status {cluster}.1", 1)
    assert "is not a DAG" in htcondor(f"dag status {cluster}", 1)


def test_a_job_set_is_queued_whole_and_removed_by_name(htcondor, tmp_path):
    text = "name = fits\niterator = table n {\n1\n2\n}\njob {\nshell = true\nhold = true\n}\n"
    (tmp_path / "a.set").write_text(text + "job {\nshell = true\nrequest_cpus = (\n}\n")
    assert "a.set, line 12" in htcondor("jobset submit a.set", 1)
    assert "fits" not in htcondor("jobset list")
    (tmp_path / "a.set").write_text(text + "job {\nshell = exit $(n)\n}\n")
    assert htcondor("jobset submit a.set") == "Submitted job set fits containing 2 job clusters.\n"
    assert htcondor("jobset list") == "JOB_SET_NAME\nfits\n"
    wait_until(lambda: "2 jobs completed" in htcondor("jobset status fits"), "two jobs to end")
    status = htcondor("jobset status fits")
    assert "2 jobs held" in status and "2 completed jobs failed" in status
    assert status.count("with 2 total jobs") == 2
    assert htcondor("jobset remove FITS").startswith("Removed 0 jobs")
    assert htcondor("jobset remove fits").startswith("Removed 2 jobs")


def test_a_dag_is_throttled_and_halted(pool, htcondor, tmp_path):
    (tmp_path / "a.sub").write_text(GATED.format(tmp_path) + "queue\n")
    (tmp_path / "a.dag").write_text("JOB A a.sub\nJOB B a.sub\nPARENT A CHILD B\n")
    cluster = htcondor("dag submit a.dag").split()[1]
    wait_until(lambda: "1 running, 0 idle" in htcondor(f"dag resources {cluster}"), "node A")
    assert "3 idle jobs" in htcondor(f"dag throttle --idle 3 {cluster}")
    assert pool.run("condor_q", f"{cluster}.0", "-af", "DAGMan_MaxIdle").stdout.split()[0] == "3"
    assert "is not halted" in htcondor(f"dag resume {cluster}", 1)
    htcondor(f"dag halt {cluster}")
    htcondor(f"dag resume {cluster}")
    assert not (tmp_path / "a.dag.halt").exists()
    htcondor("dag halt -r lunch a.dag")
    wait_until(lambda: "halted" in (tmp_path / "a.dag.dagman.out").read_text(), "its log line")
    wait_until(lambda: "is halted" in htcondor(f"dag status {cluster}"), "the halt")
    (tmp_path / "go").touch()
    pool.run("condor_wait", "a.dag.dagman.log", cwd=tmp_path)
    assert "It has 2 nodes" in htcondor(f"dag status {cluster}")
    rows = htcondor(f"dag resources -history {cluster}").splitlines()[1:-2]
    assert [row.split()[:3:2] for row in rows] == [["A", "succeeded"]]
