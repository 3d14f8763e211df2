"""Jobs whose outputs come back to another folder than their own."""

import json

import pytest
from support.transfers import names_in
from support.waiting import wait_until

from kuntur.shared.client import Schedd, Selection
from kuntur.shared.client.api.submission import build_clusters
from kuntur.shared.client.fetch import fetch_outputs
from kuntur.shared.submit import Description

SWEEP = """executable = job.sh
arguments = $(Process)
output = out
error = logs/err
stream_error = true
log = job.log
transfer_output_remaps = "old = new/name"
"""
RETURNED = ["logs/err", "new/name", "out", "result.json"]


@pytest.fixture(autouse=True)
def script(tmp_path):
    lines = ['echo "{\\"n\\": $1}" >result.json; touch old', "echo said $1; echo failed $1 >&2"]
    (tmp_path / "job.sh").write_text("\n".join(["#!/bin/sh", *lines, "exit $1\n"]))


def files_in(folder):
    return sorted(name for name in names_in(folder) if (folder / name).is_file())


def test_each_job_has_its_folder_and_the_commands_find_its_files(pool, submit, tmp_path):
    cluster = submit(f"{SWEEP}output_directory = results/$(JobId)\nqueue 2")
    pool.run("condor_wait", "-wait", 120, "job.log", cwd=tmp_path)
    returned = [f"results/{cluster}.{proc}/{name}" for proc in (0, 1) for name in RETURNED]
    assert files_in(tmp_path) == ["job.log", "job.sh", *returned]
    assert pool.run("htcondor", "job", "out", f"{cluster}.1").stdout == "said 1\n"
    told = pool.run("kuntur", "why", f"{cluster}.1", check=False).stdout
    assert "failed 1" in told
    assert f"results/{cluster}.1/logs/err" in told
    for pattern in ("result.json", "results/$(JobId)/result.json"):
        table = pool.run("kuntur", "results", cluster, "--json", "--from", pattern).stdout
        assert [row["n"] for row in json.loads(table)] == [0, 1]


def test_jobs_that_share_the_folder_lose_nothing(pool, submit, tmp_path):
    submit(f"{SWEEP}output_directory = {tmp_path}/all\nqueue 2")
    pool.run("condor_wait", "-wait", 120, "job.log", cwd=tmp_path)
    for pattern in ("result*.json", "out*", "logs/err*"):
        assert len({path.read_text() for path in (tmp_path / "all").glob(pattern)}) == 2


def test_another_computer_fetches_into_the_folder(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUNTUR_HOME", str(pool.home))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with Schedd() as schedd:
        schedd.is_remote = True
        text = f"{SWEEP}output_directory = results\nqueue"
        [cluster] = build_clusters(schedd, Description.from_text(text))
        schedd.submit([cluster], spool=True)
        query = ("condor_q", cluster.id, "-af", "JobStatus")
        wait_until(lambda: pool.run(*query).stdout.strip() == "4", "the job to complete")
        assert not (tmp_path / "results").exists()
        fetch_outputs(schedd, Selection(clusters=[cluster.id]))
    assert files_in(tmp_path / "results") == RETURNED
