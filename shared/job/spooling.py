"""What a job's ad says about spooling, and which jobs can be spooled."""

import os
import re

from ..classad import ClassAd
from . import job_files, urls
from .gangs import NODE_MARK, on_first_node
from .status import JobStatus, Universe

COPY_TO_SPOOL = "CopyToSpool"
# Of a cluster: the digest of its snapshot's manifest.
MANIFEST = "SpoolManifest"
# Of a cluster from another computer: its outputs and logs wait in SPOOL, and the name of the record
# that the client keeps of where they belong.
SPOOLS_OUTPUTS, RECORD = "SpoolOutputs", "SpoolRecord"
# Of a job: a digest of its own inputs, by which a rerun tells whether they have changed.
FINGERPRINT = "SpoolFingerprint"
FETCHED = "StageOutFinish"  # when its outputs were fetched

LEAVE = "LeaveJobInQueue"
# The conditions that keep a spooled job in the queue. The only copy of an output never expires.
UNTIL_FETCHED = f"JobStatus == {JobStatus.COMPLETED:d} && {FETCHED} =?= undefined"
UNTIL_FETCHED_OR_EXPIRED = f"{UNTIL_FETCHED} && time() - CompletionDate < {10 * 86400}"

LOG_NAMES = ("UserLog", "DAGManNodesLog")
# The attributes that say which files a job reads, and which it writes.
INPUT_NAMES = (
    *("Iwd", "JobUniverse", "ShouldTransferFiles", "PreserveRelativePaths", "TransferInput"),
    *("Cmd", "TransferExecutable", "In", "TransferIn", "JarFiles", "TransferPlugins"),
    *urls.S3_FILES,
)
OUTPUT_NAMES = (
    *("Iwd", "Out", "TransferOut", "Err", "TransferErr", "TransferOutput", "TransferOutputRemaps"),
    *(job_files.OUTPUT_DIRECTORY, *LOG_NAMES),
)

# Whether an attribute can lead a client to one of its own files. A laptop's host may set none.
names_files = re.compile(
    r"Iwd|Cmd|In|Out|Err|UserLog|DAGManNodesLog|JarFiles|OutputDestination|PreserveRelativePaths"
    r"|CheckpointDestination|EC2\w+|AWS(CredentialsFile|CABundle)|PythonEnvironment"
    r"|ContainerImage(FullPath)?|X509UserProxy|ScitokensFile|JobSubmitFile|Queue(Variables|Values)"
    r"|OutputDirectory|Submit(Sources|Directory|Options)|(Transfer|Spool|MATCH_EXP_)\w*",
    re.IGNORECASE,
).fullmatch
is_digest = re.compile(r"[0-9a-f]{64}").fullmatch


def is_spooled(job: ClassAd) -> bool:
    return bool(job.string(MANIFEST))


def awaits_fetch(job: ClassAd) -> bool:
    """Whether the job stays in the queue for condor_transfer_data once it has completed."""
    return FETCHED in (job.text(LEAVE) or "")


def spools_outputs(job: ClassAd) -> bool:
    """Whether the job's paths are another computer's. A formula, which could vary, never counts."""
    return job.text(SPOOLS_OUTPUTS) == "true"


def input_paths(job: ClassAd) -> list[str]:
    """The files and folders that a snapshot of the job must have."""
    entries = [*job_files.inputs(job), job_files.stdin(job)]
    sources = (entry.source for entry in entries if entry and not job_files.is_url(entry.source))
    paths = [job_files.in_iwd(job, source) for source in sources]
    return list(dict.fromkeys([*paths, *urls.s3_files(job)]))


def log_paths(job: ClassAd) -> list[str]:
    names = (job.string(attribute) for attribute in LOG_NAMES)
    return [job_files.in_iwd(job, name) for name in names if name not in ("", job_files.NULL)]


def spooled_log_name(path: str) -> str:
    """What the event log for `path` is called in SPOOL."""
    from hashlib import blake2b  # it loads OpenSSL, which a plain submit does not need

    tidy = job_files.beneath("/", on_first_node(path))
    return f"log-{blake2b(os.fsencode(tidy), digest_size=12).hexdigest()}"


def runs_on_submit_host(job: ClassAd) -> bool:
    return job.integer("JobUniverse") in (Universe.LOCAL, Universe.SCHEDULER)


def obstacle(job: ClassAd) -> str:
    """Why the job's inputs cannot be spooled; empty if they can."""
    if runs_on_submit_host(job):
        return "a job of the local or scheduler universe uses its files where they are"
    for path in input_paths(job):
        if "$$(" in path or NODE_MARK in path:
            return f"the name {path.replace(NODE_MARK, '$(Node)')} is not known until the job runs"
    return ""
