import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.job.job_files import parse_remaps
from kuntur.shared.protocol.transfer import OutputFile
from kuntur.shared.transfer.destinations import Destinations
from kuntur.shared.transfer.errors import TransferError


def destinations(**attributes):
    job = {"Iwd": "/iwd", "ShouldTransferFiles": "YES", "ClusterId": 3, "ProcId": 1} | attributes
    return Destinations(ClassAd({name: literal(value) for name, value in job.items()}))


def test_remaps_are_read_with_spaces_and_escapes():
    text = r" a = b/c ;; d\;e=f\=g; dir/ = x y ; nonsense; h = ; i=http://h/?k=v"
    assert parse_remaps(text) == {"a": "b/c", "d;e": "f=g", "dir": "x y", "i": "http://h/?k=v"}


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("y", "/iwd/y"),
        ("r/s/z", "/elsewhere/s/z"),
        ("r/s/x", "/iwd/../x"),
        ("tree/leaf", "/iwd/tree/leaf"),
        ("core.3.1", "/iwd/core.3.1"),
    ],
)
def test_the_longest_remap_counts(name, path):
    rules = destinations(
        TransferOutput="q/w/y, r, tree", TransferOutputRemaps="r=/elsewhere; r/s/x=../x"
    )
    assert rules.of(OutputFile(name)).path == path


def test_stdout_goes_where_the_job_says():
    rules = destinations(Out="out", Err="/logs/err", TransferOutputRemaps="out=logs/1.out")
    assert rules.of(OutputFile("", kind="stdout")).path == "/iwd/logs/1.out"
    assert rules.of(OutputFile("", kind="stderr")).path == "/logs/err"


@pytest.mark.parametrize(
    ("attributes", "file"),
    [
        ({}, OutputFile("../x")),
        ({}, OutputFile("/etc/x")),
        ({}, OutputFile("")),
        ({}, OutputFile("a\0b")),
        ({}, OutputFile("sub/x")),
        ({}, OutputFile("sub", kind="folder")),
        ({}, OutputFile(".kuntur-1.part")),
        ({}, OutputFile("", kind="stdout")),
        ({"Out": "out"}, OutputFile("other", kind="stdout")),
        ({"TransferOutput": "a"}, OutputFile("ab")),
        ({"TransferOutput": "a"}, OutputFile("a/../b")),
        ({"TransferOutput": ""}, OutputFile("a")),
        ({"ShouldTransferFiles": "NO"}, OutputFile("a")),
        ({"TransferOutputRemaps": "a=s3://bucket/a"}, OutputFile("a")),
    ],
)
def test_what_the_job_did_not_ask_for_is_refused(attributes, file):
    with pytest.raises(TransferError):
        destinations(**attributes).of(file)


@settings(derandomize=True, deadline=None)
@given(st.text("a./\0", max_size=10))
def test_no_name_leads_out_of_the_jobs_folder(name):
    try:
        path = destinations(TransferOutput="results/").of(OutputFile(name)).path
    except TransferError:
        return
    assert path.startswith("/iwd/")
    assert not {"", ".", ".."} & set(path[1:].split("/"))
