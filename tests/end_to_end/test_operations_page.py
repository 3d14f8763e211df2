"""Runs the recipes of docs/admins/operations.md as they are printed."""

import getpass
import json
import re
from pathlib import Path

from support.waiting import wait_until

PAGE = (Path(__file__).parents[2] / "docs/admins/operations.md").read_text()
SLEEP = "executable = /bin/sleep\narguments = 600\n"
WRITE = "executable = /bin/echo\noutput = out\nshould_transfer_files = YES\nqueue\n"


def section(heading):
    return PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def schedd_name(pool):
    return pool.run("condor_config_val", "SCHEDD_NAME").stdout.strip()


def run_recipes(pool, heading, **variables):
    """What each prints, by the comment above it."""
    [block] = re.findall(r"```sh\n(.*?)```", section(heading), re.DOTALL)
    setup, *parts = re.split(r"^# (.*)\n", block, flags=re.MULTILINE)
    variables["SCHEDD"] = schedd_name(pool)
    return {
        title: pool.run("bash", "-eo", "pipefail", "-c", setup + recipe, env=variables).stdout
        for title, recipe in zip(parts[::2], parts[1::2], strict=True)
    }


def check(printed, expected):
    assert len(printed) == len(expected)
    for (title, text), pattern in zip(printed.items(), expected, strict=True):
        assert re.search(pattern, text), f"{title}:\n{text}"


def lines_about(pool, job):
    logs = (path.read_text() for path in (pool.home / "log").glob("*.log"))
    return [line for log in logs for line in log.splitlines() if f'"job": "{job}"' in line]


def test_redis_recipes(reconfigurable_pool, need_programs, tmp_path):
    need_programs("jq")
    pool = reconfigurable_pool
    cluster = pool.submit(f"{SLEEP}queue\nrequest_cpus = 99\nqueue 2\n", tmp_path)
    job = f"{cluster}.0"
    where = ("condor_status", "-constraint", f'JobId == "{job}"', "-af", "Machine")
    machine = wait_until(lambda: pool.run(*where).stdout.strip(), "a claimed slot")
    wait_until(lambda: pool.run("condor_q", job, "-af", "NumJobStarts").stdout == "1\n")
    demand = ("kuntur", "redis-cli", "hvals", f"schedd:{schedd_name(pool)}:demand")
    wait_until(lambda: '"waiting": 2' in pool.run(*demand).stdout)
    check(
        run_recipes(pool, "Redis", JOB=job, MACHINE=machine),
        [
            re.escape(machine),
            r'slot1_\d+@.* "Claimed"',
            r'":\[\d+\]',
            r"^[1-9]\d*\n",
            r"format\n\d+\n",
            rf":job:{cluster}\.2\n",
            "/bin/sleep",
            f"{re.escape(machine)} running",
            '"waiting":2',
            "EXECUTE",
            r"cursor\n\d+-\d+",
            r"used_memory_human:\d",
        ],
    )


def test_log_recipes(reconfigurable_pool, need_programs, tmp_path):
    need_programs("jq")
    pool = reconfigurable_pool

    def run_one():
        job = f"{pool.submit(WRITE, tmp_path)}.0"
        wait_until(lambda: "".join(lines_about(pool, job)).count("attempt_ended") == 2)
        return job

    assert len(lines_about(pool, run_one())) == 2
    pool.use(["LOG_LEVEL = debug"])
    job = run_one()
    sleeper = pool.submit(f"{SLEEP}queue\n", tmp_path)
    wait_until(lambda: pool.run("condor_q", sleeper, "-af", "NumJobStarts").stdout == "1\n")
    pool.run("condor_hold", sleeper)
    # An event log whose folder is missing draws a warning.
    (tmp_path / "log").mkdir()
    pool.submit(
        "executable = /bin/sleep\narguments = 0\nhold = true\nlog = log/a\nqueue\n", tmp_path
    )
    (tmp_path / "log").rename(tmp_path / "away")
    pool.run("condor_rm", sleeper + 1)
    wait_until(lambda: str(tmp_path) in pool.log("shadow"))
    (tmp_path / "away").rename(tmp_path / "log")
    wait_until(lambda: "".join(lines_about(pool, f"{sleeper}.0")).count("attempt_ended") == 2)

    printed = run_recipes(pool, "Logs", JOB=job)
    check(
        printed,
        [
            "attempt_granted",
            "event_log_stuck",
            rf'"job":"{sleeper}\.0".*"outcome":"evicted"',
            r"\d+ worker\d\S* exited",
            f'"user":"{getpass.getuser()}","action":"hold"',
            '"daemon":"negotiator"',
        ],
    )
    way = [json.loads(line) for line in next(iter(printed.values())).splitlines()]
    assert len({(attempt, machine) for *_, attempt, machine in way}) == 1
    assert {(daemon, event) for _, daemon, event, *_ in way} >= {
        ("negotiator", "matched"),
        ("startd", "attempt_accepted"),
        ("shadow", "end_reported"),
        ("shadow", "outputs_committed"),
        ("schedd", "attempt_ended"),
    }


def test_every_metric_on_the_page_exists(reconfigurable_pool):
    served = reconfigurable_pool.run("kuntur", "metrics").stdout
    named = re.findall(r"`(kuntur_\w+)`", section("Metrics"))
    assert named and not [name for name in named if f"# TYPE {name} " not in served]
