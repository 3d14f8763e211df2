"""Keeping and restoring a file that runs write in place."""

import os

import pytest

from kuntur.shared.agent.process import output_backups


class Job:
    """Does to one output file what a run of the job with this number does."""

    def __init__(self, path, number):
        self.path = path
        self.files = [(str(path), *(f"{path.parent}/{w}-{number}" for w in ("before", "stopped")))]

    def write(self, text):
        output_backups.back_up_in_place(*self.files[0][:2])
        self.path.write_text(text)


def texts(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").write_text("good")
    (tmp_path / "out").chmod(0o640)
    os.utime(tmp_path / "out", (1000, 1000))
    return tmp_path / "out"


@pytest.mark.parametrize("most_copied", [1, 100])
@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_a_stopped_run_restores_the_file_as_it_was(out, monkeypatch, most_copied, link):
    monkeypatch.setattr(output_backups, "_MAX_COPIED_BYTES", most_copied)
    if link:
        link(out, out.parent / "alias")
    job = Job(out.parent / "alias" if link else out, 1)
    job.write("half")
    assert job.path.stat().st_mode & 0o777 == 0o640
    assert output_backups.restore_each(job.files) == [str(job.path)]
    assert output_backups.restore_each(job.files) == []
    assert texts(out.parent) == {"out": "good", job.path.name: "good", "stopped-1": "half"}
    assert (out.stat().st_mode & 0o777, out.stat().st_mtime) == (0o640, 1000)


@pytest.mark.parametrize("text", ["", "half"])
@pytest.mark.parametrize("has_ended", [False, True])
def test_a_slow_leaver_does_not_undo_the_next_jobs_output(out, text, has_ended):
    first, second = Job(out, 1), Job(out, 2)
    first.write(text)
    second.write("new")
    if has_ended:
        output_backups.release_each(second.files, has_succeeded=True)
    assert output_backups.restore_each(first.files) == []
    assert out.read_text() == "new"
    assert (out.parent / "before-1").read_text() == "good"


def test_nor_a_file_that_was_transferred_meanwhile(out):
    job = Job(out, 1)
    job.write("half")
    (out.parent / "landed").write_text("new")
    (out.parent / "landed").rename(out)
    assert output_backups.restore_each(job.files) == []
    assert out.read_text() == "new"


def test_a_failed_run_leaves_only_the_copy(out):
    job = Job(out, 1)
    job.write("bad")
    output_backups.release_each(job.files, has_succeeded=False)
    assert texts(out.parent) == {"out": "bad", "before-1": "good"}
