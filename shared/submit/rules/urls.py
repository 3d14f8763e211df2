"""Rules for URLs: where outputs and checkpoints go, plug-ins, S3's keys, and URLs' secrets."""

import importlib.util
import json
import os
import re
from collections.abc import Iterator
from typing import Any

from ...config.settings import transfer as settings
from ...job import urls
from ...job.job_files import is_url, parse_plugins, parse_remaps
from .. import keys
from ..draft import JobDraft
from ..keys import SubmitKey
from ..values import SubmitError
from .files import check_path, hidden, input_urls, jars
from .universes import ON_SUBMIT_HOST

_DESTINATIONS = {keys.OUTPUT_DESTINATION: "out", keys.CHECKPOINT_DESTINATION: "checkpoint"}
_KEY_FILES = (keys.S3_KEY_ID_FILE, keys.S3_SECRET_KEY_FILE, keys.S3_TOKEN_FILE)
_REMAP_TO_URL = re.compile(r"(?<==)(\s*+)([A-Za-z][A-Za-z0-9+.-]*+://(?:\\.|[^;\\])*+)")


def destinations(job: JobDraft) -> None:
    """Anyone can read a job's ad, so passwords and queries go to a private attribute."""
    secrets: dict[str, str] = {}
    input_urls(job, secrets)
    for key, label in _DESTINATIONS.items():
        if url := job[key]:
            _check_transfers(job, key)
            if not is_url(url) and "$$(" not in url:
                raise job.error(
                    key, f"{key.name} = {url}: expected a URL, such as file:///data/results"
                )
            job.set(key.attribute, hidden(job, url, label, secrets))
    if remaps := job[keys.OUTPUT_REMAPS]:
        _refuse_shared_urls(job, remaps)
        remaps = _REMAP_TO_URL.sub(
            lambda url: url[1] + hidden(job, url[2].rstrip(), "remap", secrets), remaps
        )
        for mark in (mark for mark in secrets if mark.startswith("hidden-remap")):
            secrets[mark] = parse_remaps(f"name={secrets[mark]}")["name"]  # without its escapes
        job.set(keys.OUTPUT_REMAPS.attribute, remaps)
    is_kept = secrets and not job.submission.options.dry_run
    job.set(urls.SECRETS, json.dumps(secrets) if is_kept else None)


def _refuse_shared_urls(job: JobDraft, remaps: str) -> None:
    names: dict[str, str] = {}
    for name, url in parse_remaps(remaps).items() if "://" in remaps else ():
        is_file = is_url(url) and not urls.split_query(url)[0].endswith("/")
        if is_file and (other := names.setdefault(url, name)) != name:
            problem = f"{other} and {name} would both become {urls.without_secrets(url)}"
            raise job.error(keys.OUTPUT_REMAPS, problem)


def plugins(job: JobDraft) -> None:
    key = keys.TRANSFER_PLUGINS
    if not (listed := job[key]):
        return
    _check_transfers(job, key)
    for rule in filter(str.strip, listed.split(";")):
        if not all(side.strip() for side in rule.partition("=")):
            raise job.error(
                key, f"{key.name} = {listed}: expected scheme = program; scheme = program"
            )
    for path in parse_plugins(listed).values():
        check_path(job, key, path, job.submission.checks.file)
    job.set(key.attribute, listed)


def schemes(job: JobDraft) -> None:
    own, wanted = parse_plugins(job.string("TransferPlugins")), set()
    for key, url in _urls_of(job):
        if (scheme := urls.scheme_of(url)) not in own:
            wanted.add(scheme)
            _check_url(job, key, url, scheme)
    job.set("WantTransferPluginMethods", ",".join(sorted(wanted)) or None)


def s3(job: JobDraft) -> None:
    """What the submit file leaves open is taken from the variables that AWS's own tools read."""
    wanted = job.string("WantTransferPluginMethods").split(",")
    is_used = any(scheme in wanted for scheme in urls.S3_SCHEMES)
    environ = job.submission.options.environ if is_used else {}

    def given(key: SubmitKey[str], *variables: str) -> str | None:
        return job[key] or next(filter(None, map(environ.get, variables)), None)

    files = {key: job[key] for key in _KEY_FILES}
    has_keys = any(files.values())
    if is_used and has_keys and not (files[keys.S3_KEY_ID_FILE] and files[keys.S3_SECRET_KEY_FILE]):
        key = next(key for key in files if files[key])
        raise job.error(
            key, f"give both {keys.S3_KEY_ID_FILE.name} and {keys.S3_SECRET_KEY_FILE.name}"
        )
    if not has_keys and (profile := given(keys.S3_PROFILE, "AWS_PROFILE")):
        path = os.path.expanduser(environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"))
        check_path(job, keys.S3_PROFILE, path := os.path.abspath(path), job.submission.checks.file)
        job.set(urls.CREDENTIALS_FILE, path)
        job.set(urls.PROFILE, profile)
        has_keys = True
    bundle = environ.get("AWS_CA_BUNDLE")
    files[keys.S3_CA_BUNDLE] = job[keys.S3_CA_BUNDLE] or (bundle and os.path.abspath(bundle))
    for key, name in files.items():
        if name:
            job.set(key.attribute, _key_file(job, key, name, is_used))
    endpoint = given(keys.S3_ENDPOINT, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    if endpoint and (
        urls.scheme_of(endpoint) not in urls.WEB_SCHEMES
        or re.search(r"[@?\s]", endpoint)
        or urls.mistake_in(endpoint)
    ):
        problem = "expected an address such as https://s3.example.org or http://127.0.0.1:9000"
        raise job.error(keys.S3_ENDPOINT, f"aws_endpoint_url, or AWS_ENDPOINT_URL: {problem}")
    job.set(urls.ENDPOINT, endpoint)
    job.set(urls.REGION, given(keys.S3_REGION, "AWS_REGION", "AWS_DEFAULT_REGION"))
    if is_used:
        _check_signing(job, has_keys)


def _key_file(job: JobDraft, key: SubmitKey[str], name: str, is_used: bool) -> str:
    path = os.path.expanduser(name)
    try:
        if is_used:
            check_path(job, key, path, job.submission.checks.file)
    except SubmitError:
        if key is keys.S3_CA_BUNDLE or re.fullmatch(r"[A-Za-z0-9/+=]{16,}", name) is None:
            raise
        # It looks like the key itself, which the message must not repeat.
        raise job.error(
            key, f"{key.name} names no file. Give the path of a file that holds the key"
        ) from None
    return path


def _check_signing(job: JobDraft, has_keys: bool) -> None:
    submission = job.submission
    if not has_keys and "AWS_ACCESS_KEY_ID" in submission.options.environ:
        problem = "AWS_ACCESS_KEY_ID is not used, since a job stores no key"
        advice = "Set aws_access_key_id_file and aws_secret_access_key_file, or aws_profile"
        submission.warn(f"{problem}, so this job's S3 requests go unsigned. {advice}")
    if has_keys and _is_submit_host(job):
        from ...storage.s3 import NEEDS_EXTRA, can_sign  # few jobs need it

        if not can_sign():
            raise job.error(keys.S3_KEY_ID_FILE, NEEDS_EXTRA)


def _is_submit_host(job: JobDraft) -> bool:
    """Whether what is installed here says anything about the pool."""
    return not (job.submission.options.dry_run or job.submission.config.host)


def _check_transfers(job: JobDraft, key: SubmitKey[str]) -> None:
    if job.value("JobUniverse") in ON_SUBMIT_HOST:
        raise job.error(key, f"{key.name} cannot be used in this universe, which moves no files")
    if job.string("ShouldTransferFiles") == "NO":
        raise job.error(key, f"{key.name} contradicts should_transfer_files = NO")


def _urls_of(job: JobDraft) -> Iterator[tuple[SubmitKey[Any], str]]:
    remaps = job.string("TransferOutputRemaps")
    named: dict[SubmitKey[Any], list[str]] = {
        keys.INPUT_FILES: job.string("TransferInput").split(","),
        keys.JAR_FILES: jars(job),
        keys.OUTPUT_REMAPS: [*parse_remaps(remaps).values()] if "://" in remaps else [],
        **{key: [job.string(key.attribute)] for key in _DESTINATIONS},
    }
    return (
        (key, url)
        for key, listed in named.items()
        for url in listed
        if "://" in url and is_url(url)
    )


def _check_url(job: JobDraft, key: SubmitKey[Any], url: str, scheme: str) -> None:
    if problem := urls.mistake_in(url):
        raise job.error(key, f"cannot use {urls.without_secrets(url)} for {key.name}: {problem}")
    is_pelican = scheme in urls.PELICAN_SCHEMES
    if (scheme in urls.BUILT_IN_SCHEMES and not is_pelican) or job.setting(
        settings.FILETRANSFER_PLUGINS
    ):
        return
    if not is_pelican or key is not keys.INPUT_FILES:
        lack = "a plug-in for them in its FILETRANSFER_PLUGINS, unless transfer_plugins names one"
    elif _is_submit_host(job) and importlib.util.find_spec("pelicanfs") is None:
        lack = "the `pelican` extra, which this host lacks: pip install 'kuntur[pelican]'"
    else:
        return
    job.warn(key, f"for the {scheme}:// URLs of {key.name}, a machine needs {lack}")
