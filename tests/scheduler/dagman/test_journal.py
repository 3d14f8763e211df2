import pytest

from kuntur.scheduler.dagman.graph import DagError
from kuntur.scheduler.dagman.journal import Journal, Run, is_locked
from kuntur.scheduler.dagman.outputs import DebugLog
from kuntur.scheduler.dagman.states import DagStatus, Phase, Progress, Stop

QUEUED, DONE = Progress(Phase.SUBMITTED, cluster=7, jobs=1), Progress(Phase.DONE, problem="a\nb")


def test_a_journal_cut_anywhere_gives_whole_steps_and_can_go_on(tmp_path):
    path = tmp_path / "lock"
    journal = Journal(str(path))
    journal.begin(Run(1, 2))
    journal.record({"a": QUEUED}, None)
    journal.record({"a": DONE, "é": QUEUED}, Stop(DagStatus.ABORT, 3))
    journal.close()
    whole = path.read_bytes()
    steps = [{}, {"a": QUEUED}, {"a": DONE, "é": QUEUED}]
    for size in range(whole.index(b"\n") + 1, len(whole) + 1):
        path.write_bytes(whole[:size])
        journal = Journal(str(path))
        journal.record({"z": DONE}, journal.stop)
        journal.close()
        journal = Journal(str(path))
        journal.close()
        assert journal.saved == steps[whole[:size].count(b"\n") - 1] | {"z": DONE}
    assert (journal.run, journal.stop) == (Run(1, 2), Stop(DagStatus.ABORT, 3))


def test_one_dagman_at_a_time_holds_it(tmp_path):
    path = str(tmp_path / "lock")
    journal = Journal(path)
    assert is_locked(path)
    with pytest.raises(DagError, match="another condor_dagman"):
        Journal(path)
    journal.close()
    assert not is_locked(path)


def test_a_foreign_lock_file_is_refused_and_kept(tmp_path):
    path = tmp_path / "lock"
    path.write_text("1 421 0 99\n")
    with pytest.raises(DagError, match=r"line 1: .*-force"):
        Journal(str(path))
    assert path.read_text() == "1 421 0 99\n"


def test_a_line_that_the_disk_has_no_room_for_is_dropped(tmp_path):
    DebugLog("/dev/full").write("dropped")
    with pytest.raises(IsADirectoryError):
        DebugLog(str(tmp_path)).write("a mistake is still reported")
