import csv
import os
import signal

import pytest
from support.waiting import wait_until

QUICK = "NEGOTIATOR_INTERVAL = 0.5"
SLEEP = "executable = /bin/sleep\narguments = 300\n"


@pytest.fixture
def pool(reconfigurable_pool):
    return reconfigurable_pool


def running(pool, name="AcctGroupUser"):
    printed = pool.run("condor_q", "-constraint", "JobStatus == 2", "-af", name).stdout
    return sorted(printed.split())


def full_name(pool, user):
    return f"{user}@{pool.run('condor_config_val', 'UID_DOMAIN').stdout.strip()}"


def test_quotas_limits_and_factors_hold_across_a_restart_of_the_negotiator(pool, tmp_path):
    pool.use([QUICK, "GROUP_NAMES = lab", "GROUP_QUOTA_lab = 3", "LIC_LIMIT = 5"])
    ann = full_name(pool, "lab.ann")
    pool.run("condor_userprio", "-setfactor", ann, "7")
    pool.submit(f"{SLEEP}accounting_group = lab\naccounting_group_user = ann\nqueue 5", tmp_path)
    licensed = pool.submit(
        f"{SLEEP}accounting_group_user = bob\nconcurrency_limits = lic:2\nqueue 4", tmp_path
    )
    expected = ["ann"] * 3 + ["bob"] * 2
    wait_until(lambda: running(pool) == expected, "the quota and the limit to fill")
    os.kill(pool.pid("negotiator"), signal.SIGKILL)
    pool.run("condor_rm", f"{licensed}.0")
    wait_until(
        lambda: "2" in running(pool, f"ClusterId == {licensed} ? ProcId : -1"), "a successor"
    )
    assert running(pool) == expected
    rows = [line.split() for line in pool.run("condor_userprio").stdout.splitlines()]
    assert ["lab", "3.00", "no"] in [row[:3] for row in rows]
    assert [ann, "7.00", "3"] in [[row[0], *row[2:4]] for row in rows]
    assert "Number of Resources Used: 3" in pool.run("condor_userprio", "-getreslist", ann).stdout
    refused = pool.run("condor_userprio", "-setfactor", "ann", "7", check=False)
    assert refused.returncode == 1
    assert "full name" in refused.stderr


def test_rank_preempts_after_the_retirement_time_and_usage_counts_the_lost_run(pool, tmp_path):
    pool.use([QUICK, "RANK = TARGET.Favoured =?= true", "MAXJOBRETIREMENTTIME = 3"])
    wait_until(lambda: "3" in pool.run("condor_status", "-af", "MaxJobRetirementTime").stdout)
    guests = pool.submit(f"{SLEEP}request_cpus = 2\n+Research = true\nqueue 4", tmp_path)
    wait_until(lambda: len(running(pool)) == 4, "the pool to fill")
    favoured = "executable = /bin/true\nrequest_cpus = 4\n+Favoured = true\nlog = log\nqueue"
    pool.submit(favoured, tmp_path)
    pool.run("condor_wait", "-wait", "60", tmp_path / "log")
    wait_until(lambda: running(pool, "NumJobStarts") == ["1", "1", "2", "2"], "the victims' return")
    victims = ("-constraint", "NumJobStarts == 2", "-af", "VacateReason", "EarlierRuns[0][2]")
    for line in pool.run("condor_q", *victims).stdout.splitlines():
        assert "RANK" in line
        assert int(line.split()[-1]) > 0
    report = pool.run("kuntur", "usage", guests, "-by", "Research", "-since", "1h", "-csv").stdout
    [row] = csv.DictReader(report.splitlines())
    assert (row["Research"], row["Jobs"], row["Runs"]) == ("true", "4", "6")
    assert float(row["Evicted core-hours"]) > 0
    report = pool.run("kuntur", "usage", guests, "-by", "group", "-global", "-csv").stdout
    [row] = csv.DictReader(report.splitlines())
    assert (row["Group"], row["Jobs"]) == ("<none>", "4")
