import pytest

from kuntur.scheduler.dagman.graph import DagError
from kuntur.scheduler.dagman.journal import DagJournal, RescueNumbers, is_locked
from kuntur.scheduler.dagman.outputs import DebugLog
from kuntur.scheduler.dagman.states import DagStatus, DagStop, NodeProgress, NodeStatus

QUEUED, DONE = (
    NodeProgress(NodeStatus.SUBMITTED, cluster=7, jobs=1),
    NodeProgress(NodeStatus.DONE, problem="a\nb"),
)


def test_a_journal_cut_anywhere_gives_whole_steps_and_can_go_on(tmp_path):
    path = tmp_path / "lock"
    journal = DagJournal(str(path))
    journal.begin(RescueNumbers(1, 2))
    journal.record({"a": QUEUED}, None)
    journal.record({"a": DONE, "é": QUEUED}, DagStop(DagStatus.ABORT, 3))
    journal.close()
    whole = path.read_bytes()
    steps = [{}, {"a": QUEUED}, {"a": DONE, "é": QUEUED}]
    for size in range(whole.index(b"\n") + 1, len(whole) + 1):
        path.write_bytes(whole[:size])
        journal = DagJournal(str(path))
        journal.record({"z": DONE}, journal.stop)
        journal.close()
        journal = DagJournal(str(path))
        journal.close()
        assert journal.saved == steps[whole[:size].count(b"\n") - 1] | {"z": DONE}
    assert (journal.run, journal.stop) == (RescueNumbers(1, 2), DagStop(DagStatus.ABORT, 3))


def test_a_journal_of_the_first_release_opens(tmp_path):
    path = tmp_path / "lock"
    path.write_text(
        '{"version":1,"rescue_read":0,"rescue_written":1}\n'
        '{"nodes":{"a":[3,0,7,1,false,-1,0,"",{}]},"stop":null}\n'
    )
    journal = DagJournal(str(path))
    journal.close()
    assert (journal.run, journal.saved) == (RescueNumbers(0, 1), {"a": QUEUED})


def test_a_run_resumes_without_the_save_file_that_it_began_from(tmp_path):
    journal = DagJournal(str(tmp_path / "lock"))
    journal.begin(RescueNumbers(0, 1), ["a"])
    journal.close()
    resumed = DagJournal(str(tmp_path / "lock"))
    resumed.close()
    assert journal.saved == resumed.saved == {"a": NodeProgress(NodeStatus.DONE)}


def test_one_dagman_at_a_time_holds_it(tmp_path):
    path = str(tmp_path / "lock")
    journal = DagJournal(path)
    assert is_locked(path)
    with pytest.raises(DagError, match="another condor_dagman"):
        DagJournal(path)
    journal.close()
    assert not is_locked(path)


def test_a_foreign_lock_file_is_refused_and_kept(tmp_path):
    path = tmp_path / "lock"
    path.write_text("1 421 0 99\n")
    with pytest.raises(DagError, match=r"line 1: .*-force"):
        DagJournal(str(path))
    assert path.read_text() == "1 421 0 99\n"


def test_a_line_that_the_disk_has_no_room_for_is_dropped(tmp_path):
    DebugLog("/dev/full").write("dropped")
    with pytest.raises(IsADirectoryError):
        DebugLog(str(tmp_path)).write("a mistake is still reported")
