"""What a client does with a host's outputs and events, whatever the host sends."""

import os
import subprocess
import sys

import pytest
from blake3 import blake3

from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.client.spooling.download import OutputDownload
from kuntur.shared.client.spooling.logs import append
from kuntur.shared.client.spooling.placing import OutputPlacer
from kuntur.shared.client.spooling.record import LogPosition, SubmitRecord
from kuntur.shared.job.ids import JobId
from kuntur.shared.protocol.client.spool import OutputPiece, SpooledOutput


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def recorded(folder, **attributes):
    values = {"Iwd": str(folder), "ShouldTransferFiles": "YES", **attributes}
    shared = ClassAd({name: literal(value) for name, value in values.items()})
    return SubmitRecord.write(shared, [ClassAd({}, shared)])


def fetch(name, files, *, cluster=1, code=0, damage=b""):
    """Fetch `files` as a host would send them for a completed job."""

    def read(request):
        for place, (output, offset) in enumerate(request.files):
            content = files[output.name]
            yield [OutputPiece(place, damage or content[offset:], blake3(content).hexdigest())]

    ad = {"ClusterId": str(cluster), "ProcId": "0", "JobStatus": "4", "ExitCode": str(code)}
    outputs = [SpooledOutput(JobId(cluster, 0), "file", n, 0o4644, len(files[n])) for n in files]
    with SubmitRecord.open(name) as record:
        download = OutputDownload(read, record.submitted)
        download.add(OutputPlacer(ClassAd(ad), record), outputs)
        download.run()
    return download


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


@pytest.mark.parametrize("name", ["../x", "/tmp/x", "a/../../x", "", ".", ".kuntur-1.part", "a\0"])
def test_a_name_that_is_not_plain_is_refused(folder, name):
    assert "the name" in fetch(recorded(folder), {name: b"x", "good": b""}).failures[1, 0]
    assert contents(folder) == {"good": b""} and not (folder.parent / "x").exists()


def test_a_name_that_was_not_listed_is_confined(folder):
    fetch(recorded(folder, TransferOutput="a"), {"a": b"1", "run.sh": b"2"})
    assert contents(folder) == {"a": b"1", "job1.0/run.sh": b"2"}
    assert (folder / "a").stat().st_mode & 0o7777 == 0o644


def test_the_host_cannot_choose_a_link_the_log_or_a_file_of_settings(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    (outside := folder.parent / "outside").mkdir()
    (folder / "d").symlink_to(outside)
    name = recorded(folder, TransferOutput="results/", UserLog="log")
    fetch(name, {"d/x": b"1", ".bashrc": b"2", "log": b"3"})
    assert contents(folder) == {"d.job1.0/x": b"1", "job1.0/.bashrc": b"2", "log.job1.0": b"3"}


def test_a_damaged_file_never_gets_its_name(folder):
    name = recorded(folder)
    for damage in (b"bad!", b"longer than was listed"):
        assert "damaged" in fetch(name, {"a": b"good"}, damage=damage).failures[1, 0]
        assert not contents(folder)


@pytest.mark.parametrize(
    ("code", "age", "is_kept"), [(0, 60, False), (1, 60, True), (0, -60, True)]
)
def test_only_a_success_replaces_an_older_file_for_good(folder, code, age, is_kept):
    (folder / "a").write_bytes(b"mine")
    os.utime(folder / "a", (0, (folder / "a").stat().st_mtime - age))
    fetch(recorded(folder), {"a": b"new"}, code=code)
    assert contents(folder) == {"a": b"new"} | ({".a.before-1.0": b"mine"} if is_kept else {})


def test_a_failed_run_does_not_replace_its_rerun_nor_a_second_fetch_an_edit(folder):
    name = recorded(folder)
    fetch(name, {"a": b"rerun"}, cluster=2)
    fetch(name, {"a": b"failed"}, code=1)
    assert contents(folder) == {"a": b"rerun", "a.job1.0": b"failed"}
    (folder / "a").write_bytes(b"edited")
    fetch(name, {"a": b"rerun"}, cluster=2)
    assert (folder / "a").read_bytes() == b"edited"


def test_a_later_run_keeps_each_edit_and_no_unchanged_fetch(folder):
    name = recorded(folder)
    fetch(name, {"a": b"first"})
    fetch(name, {"a": b"second"}, cluster=2)
    for edit, result in ((b"edit", b"third"), (b"again", b"fourth")):
        (folder / "a").write_bytes(edit)
        assert "is kept as" in fetch(name, {"a": result}, cluster=2).notes[0]
    assert contents(folder) == {
        "a": b"fourth",
        ".a.before-2.0": b"edit",
        ".a.before-2.0.2": b"again",
    }


def test_a_link_to_a_read_only_file_is_not_written_through(folder):
    (folder / "cached").touch(0o444)
    (folder / "a").symlink_to("cached")
    fetch(recorded(folder, TransferOutput="a"), {"a": b"new"})
    assert contents(folder) == {"cached": b"", "a": b"", "a.job1.0": b"new"}


def test_a_folder_that_is_gone_is_not_made_again(folder):
    name = recorded(folder)
    folder.rmdir()
    assert "No such file" in fetch(name, {"a": b"1"}).failures[1, 0]


def test_each_whole_event_is_added_once_even_after_an_interruption(folder):
    one, two, other = (f"00{n} event\n...\n".encode() for n in (1, 2, 3))
    log = folder / "log"
    assert append(str(log), one + two[:4], LogPosition()) == (len(one), len(one))
    log.write_bytes(one + other)  # and the position was never stored
    assert append(str(log), one + two, LogPosition()).fetched == len(one + two)
    assert log.read_bytes() == one + other + two


def test_it_loads_nothing_of_the_daemons():
    imports = "kuntur.shared.client.fetch, kuntur.shared.client.spooling.upload"
    program = f"import sys, {imports}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"kuntur.shared.agent.client", "redis", "pika", "psutil"} & set(loaded)
