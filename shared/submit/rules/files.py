"""Rules for the job's folder, standard streams, logs and file transfer."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from ...config.settings import pool
from ...config.settings import submit as settings
from ...job.changed_inputs import LATE_INPUTS, STAMPS
from ...job.credentials import PROXY
from ...job.job_files import NULL, OUTPUT_DIRECTORY, beneath, entry_of
from ...job.output_names import UMASK, USUAL_UMASK
from ...job.status import Universe
from ...job.urls import hide_secrets, seems_secret
from .. import keys
from ..draft import FastPath, JobDraft
from ..keys import SubmitKey
from ..values import url_scheme
from .universes import ON_SUBMIT_HOST

_PLAIN_PATH = re.compile(r"[\w./+=,@%~-]{1,4096}", re.ASCII)
_MAX_STAMPS = 100
_NEED_TRANSFER: list[SubmitKey[Any]] = [
    keys.INPUT_FILES,
    keys.OUTPUT_FILES,
    keys.TRANSFER_EXECUTABLE,
    keys.OUTPUT_REMAPS,
    keys.OUTPUT_DIRECTORY,
]


def _inside(folder: str, path: str) -> str:
    joined = path if path.startswith("/") else f"{folder}/{path}"
    return re.sub("//+", "/", joined) if "//" in joined else joined


def _is_local(path: str) -> bool:
    return "$$(" not in path and not url_scheme(path)


def checks_files(job: JobDraft) -> bool:
    skip = job[keys.SKIP_FILECHECKS]
    if skip is None:
        skip = job.setting(settings.SUBMIT_SKIP_FILECHECKS)
    options = job.submission.options
    return options.check_files and not (skip or options.dry_run)


def check_path(
    job: JobDraft, key: SubmitKey[Any], path: str, check: Callable[[str], str | None]
) -> None:
    if (
        checks_files(job)
        and _is_local(path)
        and (problem := check(_inside(job.string("Iwd"), path)))
    ):
        if key not in (keys.INPUT, keys.INPUT_FILES) or not job[keys.AFTER_CLUSTERS]:
            raise job.error(key, f"cannot use {path} for {key.name}: {problem}")
        job.warn(
            key, f"cannot use {path} yet: {problem}. The clusters that it waits for must make it"
        )


def initial_folder(job: JobDraft) -> None:
    name = job[keys.INITIALDIR]
    folder = _inside(job.submission.cwd, name) if name else job.submission.cwd
    if problem := job.submission.checks.folder(folder):
        raise job.error(keys.INITIALDIR, f"cannot use {folder} for initialdir: {problem}")
    job.set("Iwd", folder)


def umask(job: JobDraft) -> None:
    mask = job.submission.checks.umask
    job.set(UMASK, None if mask == USUAL_UMASK else mask)


def transfer_mode(job: JobDraft) -> None:
    mode, when = job[keys.SHOULD_TRANSFER], job[keys.WHEN_TO_TRANSFER]
    if job.value("JobUniverse") == Universe.STANDARD:
        if mode == "NO":
            problem = "the standard universe saves a job's files with it, so it must transfer them"
            raise job.error(keys.SHOULD_TRANSFER, f"should_transfer_files = NO: {problem}")
        mode = "YES"
    if mode != "NO" and job[keys.REUSE_RESULTS] not in (None, False):
        mode = "YES"  # only in a scratch folder is it known what the job was given
    if mode is None:
        mode = job.setting(settings.SUBMIT_DEFAULT_SHOULD_TRANSFER_FILES)
        if when == "ON_EXIT_OR_EVICT" or (when and mode == "NO"):
            mode = "YES"
    if (mode == "NO" and when) or (mode == "IF_NEEDED" and when == "ON_EXIT_OR_EVICT"):
        raise job.error(
            keys.WHEN_TO_TRANSFER,
            f"when_to_transfer_output = {when} contradicts should_transfer_files = {mode}; say YES",
        )
    if mode == "NO":
        for key in _NEED_TRANSFER:
            if job[key]:
                raise job.error(key, f"{key.name} contradicts should_transfer_files = NO")
    job.set("ShouldTransferFiles", mode)
    job.set("WhenToTransferOutput", None if mode == "NO" else when or "ON_EXIT")
    job.set("FileSystemDomain", None if mode == "YES" else job.setting(pool.FILESYSTEM_DOMAIN))


def output_directory(job: JobDraft) -> None:
    key = keys.OUTPUT_DIRECTORY
    if not (name := job[key]):
        return
    if url_scheme(name) or job[keys.OUTPUT_DESTINATION]:
        problem = "is for a folder, and output_destination for a URL; use only one of them"
        raise job.error(key, f"{key.name} {problem}")
    if job.value("JobUniverse") in ON_SUBMIT_HOST:
        problem = "has no effect in this universe, whose jobs run in their initialdir"
        job.warn(key, f"{key.name} {problem}")
        return
    check_path(job, key, name, lambda path: job.submission.checks.creatable(f"{path}/"))
    job.set(key.attribute, name)


def _standard_file(
    job: JobDraft, key: SubmitKey[str], transfer: SubmitKey[bool], stream: SubmitKey[bool]
) -> None:
    path, transferred, streamed = job[key] or NULL, job[transfer] is not False, job[stream]
    job.set(key.attribute, path)
    if path == NULL or not transferred:
        job.set(transfer.attribute, False)
        return
    if url_scheme(path):
        raise job.error(key, f"{key.name} = {path}: a URL is not available here")
    checks = job.submission.checks
    check = checks.file if key is keys.INPUT else checks.writable
    within = "" if key is keys.INPUT else job.string(OUTPUT_DIRECTORY)
    check_path(job, key, _inside(within, path) if within else path, check)
    job.set(stream.attribute, bool(streamed))
    is_checked = checks_files(job) and _is_local(within)
    folder = _inside(_inside(job.string("Iwd"), within), "") if is_checked else None
    job.fast_path = FastPath(key, key.attribute, partial(_plain_file, folder, check))


def _plain_file(folder: str | None, check: Callable[[str], str | None], path: str) -> str | None:
    if path == NULL or not _PLAIN_PATH.fullmatch(path):
        return None
    return None if folder and check(path if path[0] == "/" else folder + path) else f'"{path}"'


def standard_input(job: JobDraft) -> None:
    _standard_file(job, keys.INPUT, keys.TRANSFER_INPUT, keys.STREAM_INPUT)


def standard_output(job: JobDraft) -> None:
    _standard_file(job, keys.OUTPUT, keys.TRANSFER_OUTPUT, keys.STREAM_OUTPUT)


def standard_error(job: JobDraft) -> None:
    _standard_file(job, keys.ERROR, keys.TRANSFER_ERROR, keys.STREAM_ERROR)


def logs(job: JobDraft) -> None:
    for key in (keys.LOG, keys.DAGMAN_LOG):
        if path := job[key]:
            check_path(job, key, path, job.submission.checks.writable)
            job.set(key.attribute, _inside(job.string("Iwd"), path))


def jars(job: JobDraft) -> list[str]:
    is_java = job.value("JobUniverse") == Universe.JAVA
    return job.string("JarFiles").replace(",", " ").split() if is_java else []


def hidden(job: JobDraft, url: str, label: str, secrets: dict[str, str]) -> str:
    """A URL as the ad has it. A dry run leaves a harmless query in sight, so it can be checked."""
    is_shown = job.submission.options.dry_run and not seems_secret(url)
    return url if is_shown else hide_secrets(url, label, secrets)


def input_urls(job: JobDraft, secrets: dict[str, str]) -> list[str]:
    """The listed inputs, with their URLs' secrets moved into `secrets`."""
    paths = job[keys.INPUT_FILES] or []
    return [hidden(job, path, "in", secrets) if "://" in path else path for path in paths]


def _arrives_as(job: JobDraft, listed: str, proxy: str) -> bool:
    keeps_path = job.value("PreserveRelativePaths") is True
    iwd = job.string("Iwd")
    return (
        beneath(iwd, listed) == beneath(iwd, proxy) and "/" not in entry_of(listed, keeps_path).name
    )


def inputs(job: JobDraft) -> None:
    paths = input_urls(job, {})
    if proxy := job.string(PROXY.attribute):
        # It gets there anyway. As an input it would be spooled, and never renewed.
        paths = [path for path in paths if not _arrives_as(job, path, proxy)]
    for path in paths:
        check_path(job, keys.INPUT_FILES, path, job.submission.checks.readable)
    if image := job.string("ContainerImageFullPath"):
        check_path(job, keys.CONTAINER_IMAGE, image, job.submission.checks.readable)
        paths = [*paths, image.rstrip("/")]  # with the slash, only its contents would travel
    for jar in jars(job):
        check_path(job, keys.JAR_FILES, jar, job.submission.checks.file)
    job.set("TransferInput", ",".join(paths) or None)
    is_unchecked = not (checks_files(job) or job.submission.options.dry_run)
    job.set(LATE_INPUTS, is_unchecked or None)


def outputs(job: JobDraft) -> None:
    if (paths := job[keys.OUTPUT_FILES]) is not None:
        job.set("TransferOutput", ",".join(paths))
    remaps = job.string("TransferOutputRemaps")  # `urls.destinations` has set it
    if remaps and job.value("JobUniverse") in ON_SUBMIT_HOST:
        problem = "has no effect in this universe, whose jobs run in their initialdir"
        job.warn(keys.OUTPUT_REMAPS, f"transfer_output_remaps {problem}")
    if any(entry.strip() and "=" not in entry for entry in re.split(r"(?<!\\);", remaps)):
        key = keys.OUTPUT_REMAPS
        raise job.error(key, f'{key.name} = {remaps}: expected "name = path; name = path"')


def _local_inputs(job: JobDraft) -> list[str]:
    """The absolute paths of the inputs on this computer, without the executable."""
    paths = job.string("TransferInput").split(",")
    for jar in jars(job):
        if jar not in paths and _inside(job.string("Iwd"), jar) != job.string("Cmd"):
            paths.append(jar)
    if job.text("TransferIn") != "false":
        paths.append(job.string("In"))
    return [_inside(job.string("Iwd"), path) for path in paths if path and _is_local(path)]


def sizes_and_stamps(job: JobDraft) -> None:
    paths, checks = _local_inputs(job), job.submission.checks
    size = job.value("ExecutableSize")
    total = size if isinstance(size, int) else 0
    total += sum(map(checks.kibibytes, paths))
    job.set("TransferInputSizeMB", -(-total // 1024))
    job.set("DiskUsage", job[keys.DISK_USAGE] or total)
    if checks_files(job):
        stamps = map(checks.stamp, [job.string("Cmd"), *paths][:_MAX_STAMPS])
        job.set(STAMPS, " ".join(filter(None, stamps)) or None)
