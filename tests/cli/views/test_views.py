"""The expected lines are what HTCondor 23.9 prints for the same ads."""

import platform
import time

import pytest

from kuntur.cli.output.table import date, print_lines
from kuntur.cli.views import jobs, queue, status
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.classad.table import AdTable
from kuntur.shared.client import JobBatch, QueueSummary
from kuntur.shared.client.slot_ads import natural_order
from kuntur.shared.system.os_release import operating_system

THEN = int(time.mktime((2026, 1, 5, 8, 0, 0, 0, 0, -1)))


def ad(**values):
    return ClassAd({name: literal(value) for name, value in values.items()})


def job(cluster, proc, **values):
    usual = {"Owner": "alice", "QDate": THEN, "JobStatus": 1, "Cmd": "/bin/x", "ImageSize": 45}
    return ad(ClusterId=cluster, ProcId=proc, **usual | values)


def slot(name, state, activity, **values):
    usual = {"OpSys": "LINUX", "Arch": "X86_64", "EnteredCurrentActivity": 0, "Machine": "vm"}
    return ad(Name=name, State=state, Activity=activity, **usual | values)


RUNNING = job(7, 0, JobStatus=2, ShadowBday=1000, ServerTime=2000, RemoteWallClockTime=100.0)
SLOTS = [
    slot("slot1@vm", "Unclaimed", "Idle", Memory=7040, Cpus=3, PartitionableSlot=True),
    slot("slot1_1@vm", "Claimed", "Busy", Memory=128, Cpus=1, DynamicSlot=True),
]


def test_jobs_widen_their_columns():
    ads = [RUNNING, job(123456, 12345, Owner="a_very_long_user_name", MemoryUsage=150, Args="z")]
    assert list(jobs.job_table(jobs.all_fields("current"), ads)) == [
        " ID          OWNER            SUBMITTED     RUN_TIME ST PRI SIZE  CMD",
        "     7.0     alice           1/5  08:00   0+00:16:40 R  0     0.0 x",
        "123456.12345 a_very_long_us  1/5  08:00   0+00:00:00 I  0   150.0 x z",
    ]


def test_cumulative_time_adds_earlier_runs():
    assert "0+00:18:20" in list(jobs.job_table(jobs.running_fields("cumulative"), [RUNNING]))[1]


@pytest.mark.parametrize(
    "fields", [jobs.all_fields("cpu"), jobs.idle_fields(), jobs.held_fields(codes=True)]
)
def test_a_view_reads_only_what_it_asks_for(fields):
    class Watched(ClassAd):
        def evaluate(self, name, target=None):
            read.add(name)
            return super().evaluate(name)

    read = set()
    list(jobs.job_table(fields, [Watched(RUNNING.own())]))
    assert read <= set(jobs.projection(fields))


def test_control_characters_do_not_reach_the_terminal(capsys):
    held = job(1, 0, HoldReason="\x1b[2Jone\ntwo\x9b\udc9b caf\u00e9")
    print_lines(jobs.job_table(jobs.held_fields(), [held]))
    assert capsys.readouterr().out.splitlines()[1].endswith(" ?[2Jone two?? caf\u00e9")


def test_an_absurd_date_is_shown_as_unknown():
    assert date(2**62).strip() == "???"


def test_history():
    done = job(9, 0, JobStatus=4, RemoteWallClockTime=100.0, CompletionDate=THEN + 900)
    assert list(jobs.history_table([done, job(5, 4, JobStatus=3)])) == [
        " ID     OWNER          SUBMITTED   RUN_TIME     ST COMPLETED   CMD            ",
        "9.0     alice           1/5  08:00   0+00:01:40 C   1/5  08:15 /bin/x         ",
        "5.4     alice           1/5  08:00              X              /bin/x         ",
    ]


def test_batches():
    survey = JobBatch("peer", "survey", THEN, {2: 1, 1: 2, 5: 1}, 4, 0, (1, 0), (1, 3))
    plain = JobBatch("peer", "", THEN, {1: 2}, 4, 2, (2, 2), (3, 0))
    assert queue.batch_table([plain, survey], show_done=True) == [
        "OWNER    BATCH_NAME    SUBMITTED   DONE   RUN    IDLE   HOLD  TOTAL JOB_IDS",
        "peer     survey       1/5  08:00      _      1      2      1      4 1.0-3",
        "peer     ID: 2        1/5  08:00      2      _      2      _      4 2.2 ... 3.0",
    ]
    heading, line = queue.batch_table([plain._replace(name="n" * 90)], True, width=79)
    assert "HOLD" not in heading and len(line) == 79 and line.endswith("2.2 ... 3.0")


def test_totals():
    summary = QueueSummary([], {2: 1, 6: 1}, {7: 1}, {5: 3})
    assert queue.total_lines(summary, "bob")[:2] == [
        "Total for query: 2 jobs; 0 completed, 0 removed, 0 idle, 2 running, 0 held, 0 suspended ",
        "Total for bob: 1 jobs; 0 completed, 0 removed, 0 idle, 0 running, 0 held, 1 suspended ",
    ]
    assert queue.totals_ad(summary).integer("AllusersHeld") == 3


def test_slots():
    assert status.default_report(AdTable(SLOTS), now=10).lines() == [
        "Name               OpSys      Arch   State     Activity LoadAv Mem   ActvtyTime",
        "",
        "slot1@vm           LINUX      X86_64 Unclaimed Idle      0.000 7040  0+00:00:10",
        "slot1_1@vm         LINUX      X86_64 Claimed   Busy      0.000  128  0+00:00:10",
        "",
        "               Total Owner Claimed Unclaimed Matched Preempting  Drain Backfill BkIdle",
        "",
        "  X86_64/LINUX     2     0       1         1       0          0      0        0      0",
        "",
        "         Total     2     0       1         1       0          0      0        0      0",
    ]


def test_compact_rolls_up_a_machine():
    machine = ad(
        OpSysAndVer="Debian13", TotalCpus=4, TotalMemory=8192, TotalLoadAvg=0.05, RecentJobStarts=4
    )
    slots = AdTable(ClassAd(each.own(), machine) for each in SLOTS)
    assert status.compact_report(slots).lines()[2] == (
        "vm           x64/Debian13    1     4    0     8.00      3     6.88    0.01 **     0.20"
        "      0.12"
    )


def test_slots_sort_by_their_numbers():
    names = ["slot1@vm", "slot1_2@vm", "slot1_10@vm", "slot2@vm", "slot10@vm"]
    ordered = sorted((ad(Name=name) for name in reversed(names)), key=natural_order)
    assert [each.string("Name") for each in ordered] == names


def test_schedds():
    one = ad(Name="peer@vm", Machine="vm", TotalRunningJobs=2, TotalIdleJobs=4, TotalHeldJobs=2)
    assert status.schedd_report([one]).lines() == [
        "Name            Machine      RunningJobs   IdleJobs   HeldJobs",
        "",
        "peer@vm         vm                     2          4          2",
        "",
        "                TotalRunningJobs      TotalIdleJobs      TotalHeldJobs",
        "",
        "              ",
        "         Total                 2                  4                  2",
    ]


def test_submitters():
    one = ad(Name="peer@vm", Machine="vm", RunningJobs=2, IdleJobs=4, HeldJobs=2)
    assert status.submitter_report([one]).totals == [
        "       RunningJobs   IdleJobs   HeldJobs",
        "",
        "peer@vm          2          4          2",
        "",
        "  Total          2          4          2",
    ]


@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ({"ID": "rhel", "NAME": "Red Hat Enterprise Linux", "VERSION_ID": "9.4"}, "RedHat_9.4"),
        ({"ID": "ubuntu", "NAME": "Ubuntu", "VERSION_ID": "22.04"}, "Ubuntu_22.04"),
        ({"ID": "arch", "NAME": "Arch Linux"}, "Arch"),
    ],
)
def test_the_platform_is_named_as_machines_name_it(monkeypatch, release, expected):
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    assert operating_system() == expected
