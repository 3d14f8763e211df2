"""A job says so if its files were changed after it was submitted."""

import os

import pytest
from support.transfers import write_files
from support.waiting import wait_until

TOLD = "changed after the job was submitted"
JOB = "executable = job\ninput = stdin\nlog = log\noutput = out$(Process)\n"
IN_PLACE = "transfer_input_files = data, kept, folder"
TRANSFERRED = f"{IN_PLACE}\nshould_transfer_files = YES"


@pytest.fixture
def finish(pool, tmp_path):
    write_files(tmp_path, {"data": "1", "kept": "1", "stdin": "1", "folder/a": "1"})
    (tmp_path / "job").write_text("#!/bin/sh\necho more >> data; [ $(wc -l < data) -gt 1 ]\n")
    (tmp_path / "job").chmod(0o755)

    def finish(cluster):
        pool.run("condor_release", cluster, check=False)
        pool.run("condor_wait", "-wait", 150, "log", cluster, cwd=tmp_path)
        return (tmp_path / "log").read_text()

    return finish


@pytest.mark.parametrize("way", [IN_PLACE, TRANSFERRED, f"{IN_PLACE}\nuniverse = local"])
def test_new_content_is_told_and_a_chmod_or_a_link_is_not(pool, submit, finish, tmp_path, way):
    (tmp_path / "older").write_text("2")
    os.utime(tmp_path / "older", (-5, -5))
    cluster = submit(f"{JOB}{way}\nhold = true\nqueue")
    (tmp_path / "job").write_text("#!/bin/sh\n")
    (tmp_path / "older").rename(tmp_path / "data")
    (tmp_path / "kept").chmod(0o600)
    os.link(tmp_path / "stdin", tmp_path / "linked")
    sentence = f"job, data {TOLD}"
    assert sentence in pool.run("kuntur", "why", cluster).stdout
    assert f"\t{sentence}" in finish(cluster)
    wait_until(lambda: pool.run("condor_history", cluster, "-af", "ProcId").stdout)
    for subject in (cluster, f"{cluster}.0"):
        assert sentence in pool.run("kuntur", "why", subject).stdout


@pytest.mark.parametrize("way", [IN_PLACE, TRANSFERRED])
def test_a_jobs_own_earlier_output_is_not_told(submit, finish, way):
    log = finish(submit(f"{JOB}{way}\nmax_retries = 1\nqueue"))
    assert log.count("Job executing") == 2
    assert TOLD not in log


def test_inputs_that_were_to_come_later_are_not_told(submit, finish, tmp_path):
    late = submit(f"{JOB}transfer_input_files = late\nskip_filechecks = true\nhold = true\nqueue")
    first = submit(f"{JOB}hold = true\nmax_retries = 1\nqueue")
    second = submit(f"{JOB}{TRANSFERRED}\nafter_clusters = {first}\nqueue")
    (tmp_path / "late").touch()
    finish(first), finish(second)
    assert TOLD not in finish(late)
