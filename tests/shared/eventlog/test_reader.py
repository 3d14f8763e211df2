import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.needs import htcondor_bindings
from support.sample_events import NOW, SAMPLES, append, event

from kuntur.shared.eventlog.events import EventType
from kuntur.shared.eventlog.reader import MAX_EVENT_BYTES, EventLogError, LogReader, parse_event
from kuntur.shared.eventlog.render import STYLES, render

RECORDED = Path(__file__).parent / "htcondor-23.9"
MIXED = b"".join(render(sample, STYLES[sample.proc % 3]) for sample in SAMPLES)


def jobs(reader):
    return [f"{each.type.name} {each.cluster}.{each.proc}" for each in reader.read()]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "job.log"


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.type.name)
def test_what_is_rendered_reads_back(sample, style):
    assert parse_event(render(sample, style)) == sample
    assert parse_event(render(sample, style), details=False) == sample._replace(details={})


@pytest.mark.parametrize("name", ["text.txt", "xml.txt"])
def test_htcondors_own_logs_read_as_htcondor_reads_them(name):
    with htcondor_bindings().JobEventLog(str(RECORDED / name)) as log:
        theirs = list(log.events(stop_after=0))
    ours = list(LogReader(RECORDED / name).read())
    assert len(ours) == len(theirs) > 5
    for mine, real in zip(ours, theirs, strict=True):
        assert (mine.type, mine.cluster, mine.proc) == (int(real.type), real.cluster, real.proc)
        assert int(mine.time) == real.timestamp
        for key in ("ReturnValue", "HoldReason", "SlotName", "DiskUsage", "StartdName", "Size"):
            assert mine.details.get(key) == real.get(key)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(cuts=st.lists(st.integers(0, len(MIXED)), max_size=20))
def test_events_come_whole_and_once_however_the_writes_are_cut(tmp_path_factory, cuts):
    path = tmp_path_factory.mktemp("cut") / "log"
    reader, found, start = LogReader(path), [], 0
    for cut in [*sorted(cuts), len(MIXED)]:
        with path.open("ab") as stream:
            stream.write(MIXED[start:cut])
        found += reader.read()
        start = cut
    assert found == SAMPLES


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.sampled_from(SAMPLES), st.sampled_from(STYLES), st.integers(0, 900), st.binary(max_size=4)
)
def test_a_damaged_event_is_read_or_passed_over(sample, style, position, noise):
    whole = render(sample, style)
    found = parse_event(whole[:position] + noise + whole[position + 3 :])
    assert found is None or isinstance(found.type, EventType)


@pytest.mark.parametrize("style", STYLES)
def test_a_log_saved_on_windows_reads_the_same(log, style):
    written = b"".join(render(sample, style) for sample in SAMPLES)
    log.write_bytes(b"\xef\xbb\xbf" + written.replace(b"\n", b"\r\n"))
    assert list(LogReader(log).read()) == SAMPLES


@pytest.mark.parametrize("style", STYLES)
def test_a_torn_event_does_not_hide_the_next(log, style):
    torn = render(event("JOB_TERMINATED", "1.0"), style).splitlines(keepends=True)[:3]
    log.write_bytes(b"".join(torn))
    append(log, "JOB_ABORTED 2.0", style=style)
    assert jobs(LogReader(log)) == ["JOB_ABORTED 2.0"]


@pytest.mark.parametrize("stamp", ["2026-12-25 19:06:58Z", "2026-12-25T20:06:58.000+01:00"])
def test_times_with_a_zone(stamp):
    assert parse_event(f"011 (1.0.0) {stamp} Job was unsuspended.\n...\n".encode()).time == NOW


@pytest.mark.parametrize("day", ["02/29", "12/31"])
def test_old_logs_without_a_year_and_unknown_events(day):
    assert parse_event(f"099 (1.0.0) {day} 10:00:00 News\n...\n".encode()).type is EventType.NONE


def test_reading_resumes_where_it_was_left(log):
    append(log, "SUBMIT 1.0", "SUBMIT 1.1")
    reader = LogReader(log)
    assert next(reader.read()).proc == 0
    assert jobs(reader) == ["SUBMIT 1.1"]
    assert not reader.wait(0)


def test_a_log_that_is_begun_again_is_read_from_its_start(log):
    append(log, "SUBMIT 1.0")
    reader = LogReader(log)
    assert jobs(reader) == ["SUBMIT 1.0"]
    log.unlink()
    assert jobs(reader) == []
    append(log, "SUBMIT 2.0", "SUBMIT 2.1")
    assert jobs(reader) == ["SUBMIT 2.0", "SUBMIT 2.1"]


def test_following_gives_events_as_they_come_and_ends_on_time(log):
    append(log, "SUBMIT 1.0")
    events = LogReader(log).follow(30)
    assert next(events).type is EventType.SUBMIT
    threading.Timer(0.02, append, [log, "EXECUTE 1.0"]).start()
    assert next(events).type is EventType.EXECUTE
    assert len(list(LogReader(log).follow(0.01))) == 2


@pytest.mark.parametrize(
    "text", [b"executable = x\nqueue\n", b"<" * (MAX_EVENT_BYTES + 1)], ids=len
)
def test_other_files_are_refused(log, text):
    log.write_bytes(text)
    with pytest.raises(EventLogError, match=r"job\.log is not a job event log"):
        jobs(LogReader(log))


def test_a_missing_log_or_a_folder_is_named(log):
    with pytest.raises(EventLogError, match=r"Couldn't open .*job\.log: No such file"):
        jobs(LogReader(log))
    with pytest.raises(EventLogError, match="not a regular file"):
        jobs(LogReader(log.parent))
