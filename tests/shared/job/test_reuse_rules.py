"""What decides a job's result, and which jobs have inputs that cannot be known."""

import itertools

import pytest

from kuntur.shared.classad import ClassAd
from kuntur.shared.config import config_from_text
from kuntur.shared.job.reuse_rules import definition, named_paths
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build

USUAL = "executable = /bin/sh\nreuse_results = true\noutput = out\nskip_filechecks = true"


def submitted(lines, **variables):
    warnings = []
    options = SubmitOptions(warnings.append, "/usr/lib", {"A": "1"} | variables)
    description = Description(f"{USUAL}\n{lines}\nqueue", "job.sub")
    [cluster] = build(description, config_from_text(), itertools.count(1).__next__, options)
    return ClassAd(cluster.ad | cluster.jobs[0]), " ".join(map(str, warnings))


@pytest.mark.parametrize(
    "line",
    [
        "arguments = a",
        "environment = A=1",
        "getenv = A",
        "input = /etc/passwd",
        "error = err",
        "error = out",
        "output = /dev/null",
        "transfer_output_files = a",
        'transfer_output_files = ""',
        "success_exit_code = 3",
        "container_image = docker://x@sha256:00",
        "+Dose = 3",
        '+PythonEnvironmentDigest = "ab"',
    ],
)
def test_what_the_job_can_see_counts(line):
    assert definition(submitted(line)[0]) != definition(submitted("")[0])


@pytest.mark.parametrize(
    "line",
    [
        "output = elsewhere/$(Cluster)",
        "initialdir = /etc",
        "request_memory = 2GB",
        "max_retries = 3",
        "should_transfer_files = IF_NEEDED",
        "stream_output = true",
        '+JobBatchName = "b"',
        "reuse_results = Refresh",
    ],
)
def test_where_and_how_it_runs_does_not_count(line):
    job, warnings = submitted(line)
    assert definition(job) == definition(submitted("")[0]) and not warnings


def test_a_remap_counts_by_what_it_brings_back_and_not_by_its_place():
    here, there, other = (
        definition(submitted(f'transfer_output_remaps = "{remap}"')[0])
        for remap in ("a = b", "a = c", "folder = b")
    )
    assert here == there != other


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("should_transfer_files = NO", "runs in place"),
        ("universe = local", "runs in place"),
        ("executable = /bin/cat\ntransfer_executable = false", "transfer_executable"),
        ("container_image = docker://python:3", "may change"),
        ("arguments = $$(Memory)", "$$()"),
        ("+Arguments = strcat(Owner)", "formula"),
        ("want_io_proxy = true", "condor_chirp"),
        ("scitokens_file = /etc/passwd", "proxy or token"),
        ("input = /etc/passwd\nstream_input = true", "stream_input"),
        ("transfer_output = false", "stays on the machine"),
        ("cron_minute = 5", "set time"),
        ("universe = parallel\nmachine_count = 2", "parallel"),
        ("skip_if_dataflow = true", "names no outputs"),
    ],
)
def test_submit_warns_of_a_key_that_cannot_help(line, words):
    assert words in submitted(line)[1]


def test_a_new_login_changes_nothing_that_getenv_copies():
    first = definition(submitted("getenv = true", SSH_TTY="/dev/pts/1", XDG_SESSION_ID="4")[0])
    assert definition(submitted("getenv = true", TMUX_PANE="%2", SHLVL="2")[0]) == first
    assert definition(submitted("getenv = true", SSH_SEED="2")[0]) != first


def test_only_a_job_that_waits_for_a_cluster_may_lack_its_inputs():
    lines = "skip_filechecks = false\noutput = /dev/null\ntransfer_input_files = unmade"
    assert "cannot use unmade yet" in submitted(f"{lines}\nafter_clusters = 7")[1]
    with pytest.raises(SubmitError, match="unmade"):
        submitted(lines)


def test_a_mistyped_value_is_refused():
    with pytest.raises(SubmitError, match="true, false or refresh"):
        submitted("reuse_results = always")


@pytest.mark.parametrize(
    ("line", "paths"),
    [
        ("arguments = /data/a --ref=/data/b c/d ./e http://h/f", ["/data/a", "/data/b"]),
        ("arguments = \"'/data/my file'\"", ["/data/my", "/data/my file"]),
        ("shell = cat </data/a >/dev/null; ls $HOME/x", ["/data/a"]),
        ("arguments = /data/a /usr /\ntransfer_input_files = /data/a", []),
    ],
)
def test_unlisted_paths_are_found_in_the_arguments(line, paths):
    assert named_paths(submitted(line)[0]) == paths
