import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.needs import htcondor_bindings
from support.sample_events import EXITED, NOW, SAMPLES, USAGE, event

from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.eventlog.reader import LogReader
from kuntur.shared.eventlog.render import STYLES, WRITABLE, render


def read_by_htcondor(path):
    with htcondor_bindings().JobEventLog(str(path)) as log:
        return list(log.events(stop_after=0))


def test_every_kind_of_event_has_a_sample():
    assert {sample.type for sample in SAMPLES} == WRITABLE


def test_types_have_htcondors_numbers():
    theirs = {each.name: int(each) for each in htcondor_bindings().JobEventType}
    assert {each.name: int(each) for each in WRITABLE}.items() <= theirs.items()


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.type.name)
def test_htcondor_reads_every_field(tmp_path, sample, style):
    (tmp_path / "log").write_bytes(render(sample, style) * 2)
    read, _ = read_by_htcondor(tmp_path / "log")
    assert (int(read.type), read.cluster, read.proc, read.timestamp) == sample[:4]
    expected = {key: value for key, value in sample.details.items() if "Remote" not in key}
    if sample.type is EventType.JOB_EVICTED:  # whose usage table htcondor2 does not expose
        expected = {key: value for key, value in expected.items() if key not in USAGE}
    found = {key: read.get(key) for key in expected}
    if "ExecuteProps" in found:
        found["ExecuteProps"] = dict(found["ExecuteProps"])
    assert found == expected
    if "RemoteUserCpu" in sample.details:
        assert read["RunRemoteUsage"] == "Usr 1 01:01:01, Sys 0 00:00:02"


@pytest.mark.parametrize("style", STYLES)
def test_details_are_optional(tmp_path, style):
    kinds = sorted(WRITABLE)
    path = tmp_path / "log"
    path.write_bytes(b"".join(render(Event(kind, 1, 0, NOW, {}), style) for kind in kinds))
    assert [int(each.type) for each in read_by_htcondor(path)] == kinds


def test_termination_is_worded_as_htcondor_words_it():
    usage = {"CpusUsage": 0.0, "RequestCpus": 1, "Cpus": 1, "RequestDisk": 150, "Disk": 2048}
    ended = event("JOB_TERMINATED", "1.0", **EXITED, **usage, ReceivedBytes=129736)
    assert render(ended, utc=True).decode().split("\n") == [
        "005 (001.000.000) 2026-12-25 19:06:58Z Job terminated.",
        "\t(1) Normal termination (return value 3)",
        "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Remote Usage",
        "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Run Local Usage",
        "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Total Remote Usage",
        "\t\tUsr 0 00:00:00, Sys 0 00:00:00  -  Total Local Usage",
        "\t0  -  Run Bytes Sent By Job",
        "\t129736  -  Run Bytes Received By Job",
        "\t0  -  Total Bytes Sent By Job",
        "\t0  -  Total Bytes Received By Job",
        "\tPartitionable Resources :    Usage  Request Allocated ",
        "\t   Cpus                 :        0        1         1 ",
        "\t   Disk (KB)            :               150      2048 ",
        "",
        "\tJob terminated of its own accord at 2026-12-25T19:06:58Z with exit-code 3.",
        "...",
        "",
    ]


FORGERY = "005 (009.000.000) 2026-01-01 00:00:00 Job terminated."
PIECES = ["\n", "\r", "...", "</c>", "<c>", "}", "{", '"', "\\", "\0", "\udc80", "\u2028", FORGERY]


@pytest.mark.slow
@settings(derandomize=True, max_examples=60, deadline=None)
@given(text=st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_a_users_text_cannot_forge_an_event(tmp_path_factory, text):
    hostile = [
        sample._replace(
            details={k: text if isinstance(v, str) else v for k, v in sample.details.items()}
        )
        for sample in SAMPLES
    ]
    for style in STYLES:
        path = tmp_path_factory.mktemp("forged") / "log"
        path.write_bytes(b"".join(render(each, style) for each in hostile))
        expected = [sample[:3] for sample in SAMPLES]
        assert [each[:3] for each in LogReader(path).read()] == expected
        assert [(int(e.type), e.cluster, e.proc) for e in read_by_htcondor(path)] == expected


def test_an_event_that_kuntur_never_writes_is_refused():
    with pytest.raises(ValueError, match="GRID_SUBMIT"):
        render(Event(EventType.GRID_SUBMIT, 1, 0, NOW, {}))


@pytest.mark.parametrize("text", ["a\\b", "ends in \\", 'a\\"b', "\\\\"])
def test_a_logged_attribute_keeps_its_backslashes(tmp_path, text):
    (tmp_path / "log").write_bytes(render(event("JOB_AD_INFORMATION", "1.0", Site=text)))
    assert [each["Site"] for each in read_by_htcondor(tmp_path / "log")] == [text]
    assert [each.details for each in LogReader(tmp_path / "log").read()] == [{"Site": text}]
