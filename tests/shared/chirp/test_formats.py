"""Chirp's requests, delayed updates, paths and rates, without a pool."""

import os
import posixpath
import random

import pytest

from kuntur.scheduler.shadow.chirp.files import inside
from kuntur.scheduler.shadow.chirp.server import RateLimit
from kuntur.shared.chirp import delayed, tool, wire
from kuntur.shared.classad import ClassAd
from kuntur.shared.job.chirp import progress_text


def test_any_words_survive_a_request():
    chance = random.Random(1)
    for _ in range(500):
        words = [
            "".join(chance.choices('a \\\n\t\r"é\udcff', k=chance.randint(1, 6))) for _ in "123"
        ]
        line = wire.request_line(words)
        ends = [end + 1 for end, byte in enumerate(line) if byte == ord("\n")]
        assert [end for end in ends if wire.is_whole(line[:end])] == [len(line)]
        assert wire.request_words(line) == words


def test_no_path_leaves_the_folder_or_is_hidden():
    chance, accepted = random.Random(2), 0
    for _ in range(3000):
        path = "/".join(chance.choices(["", ".", "..", "a", ".b", "job", "jobs"], k=4))
        try:
            found = inside(path, "/job")
        except PermissionError:
            continue
        accepted += 1
        assert found == posixpath.normpath(found) and "/." not in found
        assert f"{found}/".startswith("/job/")
    assert accepted > 100


def test_delayed_updates_are_bounded_and_follow_no_link(tmp_path):
    scratch = os.open(tmp_path, os.O_DIRECTORY)
    for number in [*range(delayed.MAX_ATTRIBUTES), 0]:
        delayed.store(scratch, f"Chirp{number}", "1")
    for name, text in [("ChirpMore", "1"), ("Chirp0", "1" * 6000), ("Chirp/../x", "1")]:
        with pytest.raises(OSError, match=r"at most|begins with"):
            delayed.store(scratch, name, text)
    delayed.discard(scratch, "Chirp1")
    (tmp_path / delayed.FOLDER / "Chirp1").symlink_to(__file__)
    assert list(delayed.load(scratch).values()) == ["1"] * (delayed.MAX_ATTRIBUTES - 1)
    os.close(scratch)


def test_a_burst_passes_and_then_requests_are_spaced():
    limit = RateLimit(4)
    assert [limit.delay(100) for _ in range(10)] == [0] * 8 + [0.25, 0.5]
    assert limit.delay(200) == 0


@pytest.mark.parametrize(
    ("text", "shown"),
    [("40", "40"), ('"a b"', "a b"), ("3/10", "3/10"), ("Done * 2", "6"), ("loading", "loading")],
)
def test_progress_is_shown_whatever_its_value(text, shown):
    assert progress_text(ClassAd({"Progress": text, "Done": "3"})) == shown


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ([], "Usage:"),
        (["fetch", "a"], "Usage: condor_chirp fetch REMOTE LOCAL"),
        (["put", "-perm"], "Usage: condor_chirp put"),
        (["read", "-stride", "1", "2", "a", "3"], "does not support read -stride"),
        (["ulog", "a"], "want_io_proxy"),
        (["set_job_attr_delayed", "ChirpA", "1"], "only inside a job"),
    ],
)
def test_a_command_that_cannot_work_says_why(capsys, words, reason):
    assert tool.main(words) == 1
    assert reason in capsys.readouterr().err
