"""STARTD_CRON with real scripts, well and badly behaved."""

import asyncio
import contextlib

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs
from support.waiting import eventually

from kuntur.shared.classad import parse
from kuntur.shared.config import config_from_text
from kuntur.shared.errors import KunturError
from kuntur.worker.cron import Cron, OutputReader, read_scripts
from kuntur.worker.startd.resources.machine_ad import may_be_added


def read(*pieces, prefix=""):
    reader = OutputReader(prefix, may_be_added)
    return [ad for piece in pieces for ad in reader.feed(piece)] + list(reader.finish())


def test_output_is_read_line_by_line_and_bad_lines_are_skipped():
    printed = (
        b'\xef\xbb\xbfA = 1\r\n\r\n# note\noops\nState = "Owner"\nSTART = true\nB = (\nC="\xff"'
    )
    assert read(printed) == [("", 0, {"A": "1", "C": '"\ufffd"'})]
    assert read(b"A = 1\n- one update:true\nSlotID = 2\nA = 2\n- update:true\n", prefix="x_") == [
        ("one", 0, {"x_A": "1"}),
        ("", 2, {"x_A": "2"}),
    ]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from([b"A", b"b=", b"1", b"\n", b"-", b'"', b" ", b"\0", b"\xff", b"'"]))
)
def test_any_output_in_any_pieces_gives_the_same_valid_ads(pieces):
    ads = read(*pieces)
    assert ads == read(b"".join(pieces))
    for name, text in (item for ad in ads for item in ad.attributes.items()):
        assert may_be_added(name)
        parse(text)


def test_a_script_needs_a_program_and_a_period():
    with pytest.raises(KunturError, match=r"line 1: .*STARTD_CRON_a_EXECUTABLE"):
        read_scripts(config_from_text("STARTD_CRON_JOBLIST = a"))
    with pytest.raises(KunturError, match="STARTD_CRON_a_PERIOD"):
        read_scripts(config_from_text("STARTD_CRON_JOBLIST = a\nSTARTD_CRON_A_EXECUTABLE = /bin/x"))


class Bench:
    def __init__(self, folder):
        self.folder, self.ads, self.tasks = folder, {}, []
        self.cron = Cron(self._spawn, may_be_added, lambda ads: setattr(self, "ads", ads))

    def script(self, name, body, **settings):
        (self.folder / name).write_text(body)
        settings = {"ARGS": name, "CWD": self.folder, "PERIOD": "1s", **settings}
        lines = [f"STARTD_CRON_{name}_{key} = {value}" for key, value in settings.items()]
        return "\n".join([f"use FEATURE : StartdCronPeriodic({name}, 1h, /bin/sh)", *lines])

    def use(self, *scripts):
        self.cron.configure(read_scripts(config_from_text("\n".join(scripts))))

    def shows(self, name, slot=0):
        return self.ads.get(slot, {}).get(name)

    def _spawn(self, work):
        self.tasks.append(asyncio.create_task(work))
        return self.tasks[-1]


@pytest.fixture
def play(tmp_path):
    async def run(scene):
        bench = Bench(tmp_path)
        try:
            await scene(bench)
        finally:
            bench.use()
            ends = await asyncio.gather(*bench.tasks, return_exceptions=True)
        assert not [end for end in ends if isinstance(end, Exception)]
        assert bench.ads == {}

    return lambda scene: asyncio.run(run(scene))


def is_gone(pid_file):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
    return True


def test_modes_and_settings(play):
    @play
    async def scene(bench):
        count = "echo >> $0.runs; echo Runs = $(wc -l < $0.runs)"
        scripts = [
            bench.script("often", count, PREFIX="Often"),
            bench.script("once", count, PREFIX="Once", MODE="oneshot", RECONFIG_RERUN="true"),
            bench.script("again", count, PREFIX="Again", MODE="WaitForExit", PERIOD=0),
            bench.script("never", count, PREFIX="Never", MODE="OnDemand"),
            bench.script(
                "stays",
                'trap \'echo Hup = true; echo -\' HUP; echo "Said = \\"$1 $X\\""; echo -\n'
                "while :; do sleep 0.1; done",
                ARGS="\"stays 'a b'\"",
                ENV="X=c",
                MODE="WaitForExit",
                SLOTS="2",
                RECONFIG="true",
            ),
        ]
        bench.use(*scripts)
        await bench.cron.wait_for_first_output(60)
        assert bench.shows("Said", 2) == '"a b c"'
        await eventually(lambda: "1" not in (bench.shows("OftenRuns"), bench.shows("AgainRuns")))
        assert (bench.shows("OnceRuns"), bench.shows("NeverRuns")) == ("1", None)
        bench.use(*scripts[1:])
        assert bench.shows("OftenRuns") is None
        await eventually(lambda: bench.shows("OnceRuns") == "2" and bench.shows("Hup", 2))
        assert bench.shows("Said", 2) is None


def test_bad_scripts_harm_nothing_and_leave_nothing(play, tmp_path):
    @play
    async def scene(bench):
        with capture_logs() as logs:
            bench.use(
                bench.script("hangs", "echo $$ > hangs.pid; exec sleep 600"),
                bench.script("killed", "echo >> killed.runs; sleep 600", KILL="true"),
                bench.script("floods", "exec tr '\\0' x < /dev/zero", PERIOD="1h"),
                bench.script("forks", "sleep 600 & echo $! > child.pid; echo Left = 1", PERIOD=99),
                bench.script("fails", "echo broken >&2; exit 3", PERIOD="1h"),
                bench.script("absent", "", EXECUTABLE="/no/such/program"),
                bench.script("good", "echo Fine = true", PERIOD="1h"),
            )
            await eventually(lambda: len({each["script"] for each in logs}) >= 5)
            await eventually(lambda: bench.shows("Fine") and bench.shows("Left"))
        troubles = {each["script"]: each["error"] for each in logs}
        assert "still runs" in troubles["HANGS"]
        assert "was killed" in troubles["KILLED"]
        assert "over 64 KiB" in troubles["FLOODS"]
        assert troubles["FAILS"] == "it exited with 3: broken"
        assert "cannot be run" in troubles["ABSENT"]
        await eventually(lambda: len((tmp_path / "killed.runs").read_text()) > 1)
        await eventually(lambda: is_gone(tmp_path / "child.pid"))
        bench.use()
        await eventually(lambda: is_gone(tmp_path / "hangs.pid"))
