import os

import pytest

from kuntur.shared.agent.process.supervisor import JobJournal, JournalEntry
from kuntur.shared.agent.types import JobExit, JobUsage

DONE = JournalEntry("done", b"note", JobExit(code=3, usage=JobUsage(seconds=1.5)))


def successor(path, length=None):
    copy = path.with_name(os.urandom(8).hex())
    copy.write_bytes(path.read_bytes()[:length])
    return JobJournal(copy)


def test_it_stays_small_and_keeps_what_is_not_forgotten(tmp_path):
    journal = JobJournal(tmp_path / "journal")
    journal.record(DONE)
    for number in range(3000):
        journal.record(JournalEntry(str(number), bytes(1000), None))
        journal.forget(str(number))
        journal.write([DONE])
    assert (tmp_path / "journal").stat().st_size < 2**21
    heir = successor(tmp_path / "journal")
    assert (heir.family, heir.inherited) == (journal.family, [DONE])


def test_a_torn_entry_is_left_out(tmp_path):
    journal = JobJournal(tmp_path / "journal")
    journal.record(DONE)
    journal.write([DONE, JournalEntry("torn", b"note", None)])
    assert successor(tmp_path / "journal", -2).inherited == [DONE]


def test_zeros_from_any_byte_on_leave_each_entry_whole_or_out(tmp_path):
    path, entries = tmp_path / "journal", [JournalEntry("running", b"note", None), DONE]
    journal = JobJournal(path)
    journal.record(DONE)
    journal.write(entries)
    content = path.read_bytes()
    for kept in range(len(content)):
        path.write_bytes(content[:kept].ljust(len(content), b"\0"))
        inherited = successor(path).inherited
        assert inherited == entries[: len(inherited)]
    assert inherited == entries  # its last byte was a zero anyway


def test_only_one_agent_has_it(tmp_path):
    JobJournal(tmp_path / "journal")
    with pytest.raises(BlockingIOError):
        JobJournal(tmp_path / "journal")
