"""The submit keys for URLs, and what the ads that they make say about each file."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.schedd.jobs import public_part
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.config import config_from_text
from kuntur.shared.job import spooling, urls
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build

CONFIG = config_from_text()


def jobs(lines, folder=".", environ=None, warn=lambda _: None, queue="", dry_run=False):
    description = Description(f"executable = /bin/sh\n{lines}\nqueue {queue}", "job.sub")
    options = SubmitOptions(warn, str(folder), environ or {}, dry_run=dry_run)
    [cluster] = build(description, CONFIG, itertools.count(1).__next__, options)
    return [ClassAd({**cluster.ad, **job}) for job in cluster.jobs]


def test_passwords_and_queries_leave_the_public_ad():
    lines = r"""transfer_input_files = https://me:hush@a.example/x?sig=hush$(Process), s3://b/what?
    output_destination = https://a.example/out?sig=hush
    transfer_output_remaps = "r = https://a.example/r?a=hush\;b ; s = local" """
    for proc, job in enumerate(jobs(lines, queue="2")):
        assert "hush" not in str(public_part(job.attributes()))
        inputs = [urls.revealed(entry.source, job) for entry in urls.url_inputs(job)]
        assert inputs == [f"https://me:hush@a.example/x?sig=hush{proc}", "s3://b/what?"]
        outputs = [urls.revealed(urls.OutputUrls(job).of("file", name), job) for name in "rs"]
        assert outputs == ["https://a.example/r?a=hush;b", "https://a.example/out/local?sig=hush"]


def test_a_dry_run_shows_only_harmless_queries():
    listed = "https://me:hush@a/x,https://a/y?X-Amz-Signature=hush,osdf:///z?pack=auto"
    [job] = jobs(f"transfer_input_files = {listed}", dry_run=True)
    assert "hush" not in str(job.attributes())
    assert job.string("TransferInput").endswith("?pack=auto")


@settings(derandomize=True, deadline=None)
@given(st.text("a:/@?&=%#", max_size=12))
def test_hiding_loses_nothing_and_no_url_makes_a_traceback(rest):
    secrets = {}
    hidden = urls.hide_secrets(url := f"https://{rest}", "in", secrets)
    job = ClassAd({urls.SECRETS: literal(json.dumps(secrets))})
    assert urls.revealed(hidden, job) == url
    assert isinstance(urls.mistake_in(url), str)


def test_no_two_outputs_of_a_job_share_a_url():
    [job] = jobs("output_destination = s3://b/p/\noutput = out/0\nerror = err/0")
    found = [
        urls.OutputUrls(job).of(*each) for each in [("stdout", ""), ("stderr", ""), ("file", "0")]
    ]
    assert found == ["s3://b/p/0", "s3://b/p/0.stderr", "s3://b/p/0.file"]


def test_a_job_needs_a_machine_for_the_schemes_that_it_does_not_bring(tmp_path):
    (tmp_path / "plugin").touch()
    warnings = []
    lines = "transfer_plugins = own = plugin\ntransfer_input_files = own://a/b, box://a/c"
    [job] = jobs(f"{lines}\ncheckpoint_destination = s3://b/c", tmp_path, warn=warnings.append)
    assert job.string("WantTransferPluginMethods") == "box,s3"
    assert "FileSystemDomain" not in job.text("Requirements")
    assert ["box://" in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    ("line", "is_needed"),
    [
        ("output_destination = file:///results", True),
        ('transfer_output_remaps = "r = https://a/r"', True),
        ("checkpoint_destination = file:///saved", True),
        ("output_directory = results", True),
        ("scitokens_file = token", True),
        ("transfer_input_files = https://a/x?version=2", True),
        ("transfer_input_files = https://a/x", False),
    ],
)
def test_no_machine_of_an_earlier_release_gets_what_it_would_ignore(tmp_path, line, is_needed):
    (tmp_path / "token").write_text("opaque")
    [job] = jobs(line, tmp_path)
    assert ("TARGET.HasJobStorage" in job.text("Requirements")) == is_needed


def test_what_the_file_leaves_open_comes_from_aws_variables(tmp_path):
    (tmp_path / "keys").touch()
    environ = {"AWS_ENDPOINT_URL": "http://store:9000", "AWS_REGION": "far", "AWS_PROFILE": "lab"}
    environ["AWS_SHARED_CREDENTIALS_FILE"] = f"{tmp_path}/keys"
    [job] = jobs("transfer_input_files = s3://b/k\naws_region = near", tmp_path, environ)
    found = [job.string(name) for name in (urls.ENDPOINT, urls.REGION, urls.PROFILE)]
    assert found == ["http://store:9000", "near", "lab"]
    assert f"{tmp_path}/keys" in spooling.input_paths(job)
    [plain] = jobs("", tmp_path, environ)
    assert not [name for name in plain.attributes() if name.startswith("AWS")]


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ("output_destination = file://results", "absolute path"),
        ("output_destination = s3://id:hush@b/k", "keys go in"),
        ("output_destination = s3:///k", "no bucket"),
        ("transfer_input_files = http://me:hush@a.example:x/k", "port"),
        ("output_destination = s3://b/k\nshould_transfer_files = NO", "contradicts"),
        ("checkpoint_destination = s3://b/k\nuniverse = local", "moves no files"),
        ('transfer_output_remaps = "a = s3://b/k; c = s3://b/k"', "would both become"),
        ("transfer_plugins = plugin.py", "expected scheme = program"),
        ("transfer_plugins = a = missing.py", "missing.py"),
        ("aws_access_key_id_file = /bin/sh\noutput_destination = s3://b/k", "give both"),
        ("aws_endpoint_url = store:9000", "expected an address"),
        (
            "s3_secret_access_key_file = hushhushhushhush/0123\n"
            "s3_access_key_id_file = /bin/sh\noutput_destination = s3://b/k",
            "names no file",
        ),
    ],
)
def test_a_mistake_names_its_line_and_no_secret(lines, problem):
    with pytest.raises(SubmitError, match=f"job.sub, line 2: .*{problem}") as raised:
        jobs(lines)
    assert "hush" not in str(raised.value)
