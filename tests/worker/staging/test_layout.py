import pytest

from kuntur.shared.classad import ClassAd, literal
from kuntur.worker.staging.layout import FileLayout, file_layout

NULL = "/dev/null"


def layout(**attributes):
    job = {"Iwd": "/iwd", "Cmd": "/iwd/bin/prog", "ShouldTransferFiles": "YES"} | attributes
    ad = ClassAd({name: literal(value) for name, value in job.items()})
    return file_layout(ad, ClassAd({"FileSystemDomain": '"lab"'}), "/s")


@pytest.mark.parametrize(
    ("mode", "domain", "inputs", "transfers"),
    [
        ("YES", "lab", "", True),
        ("NO", "other", "", False),
        ("IF_NEEDED", "LAB", "a", False),
        ("IF_NEEDED", "other", "", True),
        ("IF_NEEDED", "lab", "a, file:///b", True),
    ],
)
def test_whether_files_travel(mode, domain, inputs, transfers):
    found = layout(ShouldTransferFiles=mode, FileSystemDomain=domain, TransferInput=inputs)
    assert found.transfers == transfers


def test_a_job_in_place_uses_its_own_paths():
    found = layout(ShouldTransferFiles="NO", In="in", Out="./log", Err="/iwd/log")
    assert found == FileLayout(False, "/iwd", "/iwd/bin/prog", "/iwd/in", "/iwd/log", "/iwd/log")


def test_a_transferred_job_uses_copies():
    found = layout(In="data/in", Out="logs/out", Err=NULL)
    assert found == FileLayout(True, "/s", "/s/prog", "/s/in", "/s/_condor_stdout", NULL)


def test_output_and_error_of_one_name_share_a_file():
    found = layout(Out="log", Err="./log")
    assert found.stdout == found.stderr


def test_files_that_do_not_travel_are_expected_on_the_machine():
    found = layout(
        TransferExecutable=False, In="/in", TransferIn=False, Out="/o", TransferOut=False
    )
    assert found == FileLayout(True, "/s", "/iwd/bin/prog", "/in", "/o", NULL)
