import pytest
from support.poolless import run

from kuntur.cli.catalog import load_command
from kuntur.shared.eventlog.allocations import allocations
from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.eventlog.render import render

MARCH = 1_772_359_200  # 10:00 UTC on the first
A, B = "<127.0.0.1:9618?addrs=127.0.0.1-9618&alias=a.example>", "<[::1]:9618?alias=b.example>"
CPU = {"RemoteUserCpu": 540, "RemoteSysCpu": 60}


def event(kind, job, minute, **details):
    return Event(EventType[kind], *job, MARCH + 60 * minute, details)


EVENTS = [
    event("EXECUTE", (1, 0), 0, ExecuteHost=A),
    event("EXECUTE", (1, 1), 0, ExecuteHost=B),
    event("CHECKPOINTED", (1, 0), 20, **CPU),
    event("JOB_EVICTED", (1, 0), 60, Checkpointed=False, RemoteUserCpu=3000),
    event("JOB_TERMINATED", (1, 1), 1500, TerminatedNormally=True, ReturnValue=0, **CPU),
    event("EXECUTE", (2, 0), 1500, ExecuteHost=A),
    event("JOB_ABORTED", (2, 0), 1510),
    event("EXECUTE", (3, 0), 1510, ExecuteHost=A),
]


def write(folder, style="text"):
    (folder / "log").write_bytes(b"".join(render(each, style) for each in EVENTS))


@pytest.mark.parametrize("style", ["text", "xml"])
def test_the_report_has_htcondors_layout(tmp_path, style):
    write(tmp_path, style)
    status, out, _ = run(tmp_path, "condor_userlog", "log", TZ="UTC")
    assert status == 0
    assert out.splitlines() == [
        "",
        "Job      Host            Start Time  Evict Time  Wall Time Good Time CPU Usage",
        "1.0      127.0.0.1        3/1  10:00  3/1  11:00   0+01:00   0+00:20   0+00:10",
        "1.1      ::1              3/1  10:00  3/2  11:00   1+01:00   1+01:00   0+00:10",
        "2.0      127.0.0.1        3/2  11:00  3/2  11:10   0+00:10   0+00:00   0+00:00",
        "",
        "Host/Job        Wall Time Good Time CPU Usage Avg Alloc  Avg Lost Goodput  Util.",
        "",
        "127.0.0.1         0+01:10   0+00:20   0+00:10   0+00:35   0+00:25   28.6%  50.0%",
        "::1               1+01:00   1+01:00   0+00:10   1+01:00   0+00:00  100.0%   0.7%",
        "",
        "1.0               0+01:00   0+00:20   0+00:10   0+01:00   0+00:40   33.3%  50.0%",
        "1.1               1+01:00   1+01:00   0+00:10   1+01:00   0+00:00  100.0%   0.7%",
        "2.0               0+00:10   0+00:00   0+00:00   0+00:10   0+00:10    0.0%   0.0%",
        "",
        "Total             1+02:10   1+01:20   0+00:20   0+08:43   0+00:25   96.8%   1.3%",
    ]


@pytest.mark.parametrize(
    ("options", "column", "expected"),
    [
        ("-raw -j 1", 0, "1.0 1.1"),
        ("-raw -j 1.1 -j 2", 0, "1.1 2.0"),
        ("-raw -evict", 0, "1.0"),
        ("-raw -evict -j 2 -all", 0, "1.0 1.1 2.0"),
        ("-raw -j 2 log", 0, "2.0 2.0"),
        ("-raw -hostname", 1, "a.example b.example a.example"),
        ("-total -j 2", 0, "Host/Job 127.0.0.1 2.0 Total"),
    ],
)
def test_options(tmp_path, monkeypatch, capsys, options, column, expected):
    write(tmp_path)
    monkeypatch.chdir(tmp_path)
    load_command("userlog").main([*options.split(), "log"], standalone_mode=False)
    lines = filter(None, capsys.readouterr().out.splitlines())
    assert [line.split()[column] for line in lines] == expected.split()


def test_a_missing_log_is_an_error(tmp_path):
    write(tmp_path)
    status, out, err = run(tmp_path, "condor_userlog", "log", "gone")
    assert (status, out) == (1, "") and "gone" in err


def test_a_restart_keeps_its_allocation_and_a_move_does_not():
    events = [event("EXECUTE", (1, 0), n, ExecuteHost=host) for n, host in enumerate([A, A, B])]
    events.append(event("JOB_EVICTED", (1, 0), 5, Checkpointed=True, **CPU))
    stays = [(each.address, each.wall, each.good, each.cpu) for each in allocations(events)]
    assert stays == [(A, 120, 0, 0), (B, 180, 180, 600)]
