"""Decides whether a job's files are transferred, and where on the machine they are."""

from functools import lru_cache
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.classad.memo import Memo
from ...shared.job import job_files
from ...shared.job.job_files import NULL, STREAM_SUFFIXES, Stream, beneath
from ...shared.job.output_names import WANTS_SCRATCH
from ...shared.job.urls import CHECKPOINT_DESTINATION, OUTPUT_DESTINATION

STREAMED_STDIN = "_condor_stdin"
STREAM_FILES: dict[Stream, str] = {"stdout": "_condor_stdout", "stderr": "_condor_stderr"}
_MAY_BE_URLS = (
    "TransferInput",
    "JarFiles",
    "Cmd",
    "In",
    OUTPUT_DESTINATION,
    CHECKPOINT_DESTINATION,
)


class FileLayout(NamedTuple):
    """The absolute paths of a job's folder, executable and standard files (or /dev/null)."""

    transfers: bool  # whether the job runs in its scratch folder, on copies
    folder: str  # the job's working folder
    executable: str
    stdin: str
    stdout: str
    stderr: str  # if it equals `stdout`, the two must share one open file

    def stream(self, stream: Stream) -> str:
        return self.stdout if stream == "stdout" else self.stderr

    @property
    def streams_in_place(self) -> list[str]:
        """The files for stdout and stderr that outlast the scratch folder."""
        paths = [path for path in {self.stdout, self.stderr} if path != NULL]
        return [p for p in paths if not (self.transfers and p.startswith(f"{self.folder}/"))]


def needs_transfer(job: ClassAd, slot: ClassAd) -> bool:
    mode = job_files.transfer_mode(job)
    if mode != "IF_NEEDED":
        return mode == "YES"
    domain = job.string("FileSystemDomain").lower()
    if not domain or domain != slot.string("FileSystemDomain").lower():
        return True
    moves_outputs = job.string("TransferOutputRemaps") or job.string(job_files.OUTPUT_DIRECTORY)
    if moves_outputs or job.boolean(WANTS_SCRATCH):
        return True
    # No shared file system holds what a URL names.
    return any("://" in job.string(name) for name in _MAY_BE_URLS)


def file_layout(job: ClassAd, slot: ClassAd, scratch: str) -> FileLayout:
    transfers, iwd = _transfer_and_iwd(job, slot)
    # A file that does not travel is expected on this machine, under the name that the job gives.
    cmd, stdin, stdout, stderr = [job.string(name) or NULL for name in ("Cmd", "In", "Out", "Err")]
    if not transfers:
        return _in_place(iwd, cmd, stdin, stdout, stderr)
    if entry := job_files.executable(job):
        cmd = entry.name
    if entry := job_files.stdin(job):
        stdin = STREAMED_STDIN if job_files.streams_stdin(job) else entry.name
    paths = (cmd, stdin, *_stream_files(job))
    return FileLayout(True, scratch, *(beneath(scratch, path) for path in paths))


@Memo
def _transfer_and_iwd(job: ClassAd, slot: ClassAd) -> tuple[bool, str]:
    return needs_transfer(job, slot), job.string("Iwd", "/")


@lru_cache(maxsize=16)
def _in_place(iwd: str, *paths: str) -> FileLayout:
    return FileLayout(False, iwd, *(beneath(iwd, path) for path in paths))


def _stream_files(job: ClassAd) -> list[str]:
    returned = job_files.returned_streams(job)
    if len(set(returned.values())) < len(returned):
        return [STREAM_FILES["stdout"]] * 2
    return [
        STREAM_FILES[stream] if stream in returned else job.string(suffix) or NULL
        for stream, suffix in STREAM_SUFFIXES.items()
    ]
