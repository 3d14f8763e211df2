import stat

import pytest

from kuntur.shared.agent.types import FileInfo
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.transfer.errors import TransferError
from kuntur.worker.checkpoints.checkpoints import checkpoint_members
from kuntur.worker.staging.outputs import fingerprint

FILES = [".job.ad", ".kuntur-stdin", "_condor_stdout", "a/b/c", "a/d", "ab", "input"]
TREE = sorted(
    [
        *(FileInfo(name, stat.S_IFREG, 1, 5) for name in FILES),
        *(FileInfo(name, stat.S_IFDIR, 0, 5) for name in ("a", "a/b")),
    ]
)
INPUTS = {fingerprint("input", 1, 5), fingerprint("ab", 1, 4)}
ALL = ["a", "a/b", "a/b/c", "a/d", "ab"]


def chosen(**attributes):
    job = ClassAd({name: literal(value) for name, value in attributes.items()})
    return checkpoint_members(job, "/scratch", TREE, INPUTS)


def test_by_default_it_is_all_that_the_job_made_or_changed():
    assert chosen() == ALL


@pytest.mark.parametrize(
    "job",
    [{"SuccessCheckpointExitCode": 0}, {"JobUniverse": 1}, {"EraseOutputAndErrorOnRestart": False}],
)
def test_output_is_kept_if_it_is_to_continue(job):
    assert chosen(**job) == ["_condor_stdout", *ALL]


@pytest.mark.parametrize(
    ("listed", "expected"),
    [
        ("", []),
        ("a", ALL[:4]),
        (" ./a/b/ ,, input", ALL[:3]),
        ("/scratch/a/d,ab", ["a", "a/d", "ab"]),
        (".", ALL),
    ],
)
def test_listed_files_keep_their_paths(listed, expected):
    assert chosen(TransferCheckpoint=listed) == expected


@pytest.mark.parametrize("name", ["absent", "../beside", "/elsewhere/ab"])
def test_a_listed_file_must_be_in_the_scratch_folder(name):
    with pytest.raises(TransferError, match="not in the scratch folder"):
        chosen(TransferCheckpoint=f"ab, {name}")


def test_temporary_files_are_kept_unless_the_job_lists_its_own():
    tree = [TREE[0]._replace(name=name) for name in (".kuntur-tmp/open", ".kuntur-mount-tmp/x")]
    assert checkpoint_members(ClassAd(), "/scratch", tree, ()) == [".kuntur-tmp/open"]
    assert checkpoint_members(ClassAd({"TransferCheckpoint": '""'}), "/scratch", tree, ()) == []
