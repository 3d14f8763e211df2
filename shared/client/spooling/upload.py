"""Spools a cluster: sends the inputs that the host lacks, and marks the jobs' ads."""

import errno
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from blake3 import blake3

from ...classad import ClassAd, literal
from ...ipc.packing import in_batches
from ...job import credentials, job_files, spooling
from ...job.submission import Cluster
from ...protocol.client.spool import (
    MAX_LISTED,
    PIECE_BYTES,
    BeginUpload,
    ContentPiece,
    UploadContent,
)
from ...transfer import manifest as manifests
from ...transfer.errors import TransferError
from ..connection import RefusedError, ScheddConnection
from .record import SubmitRecord
from .snapshot import Snapshot, read_pieces

_PIECES_PER_REQUEST = 500
_NEEDS_SCRATCH = (
    "A spooled job runs in a scratch folder, even with should_transfer_files = NO. It gets only "
    "its executable and its input, so name its other files by their absolute paths."
)


def spool_cluster(
    connection: ScheddConnection,
    cluster: Cluster,
    warn: Callable[[str], None],
    *,
    awaits_fetch: bool,
    is_remote: bool,
) -> Cluster:
    """The cluster as it is to be queued, once the host has its inputs.

    With `awaits_fetch`, its jobs stay in the queue when they complete. Raises RefusedError.
    """
    shared = ClassAd(cluster.ad)
    jobs = [ClassAd(own, shared) for own in cluster.jobs]
    stay = spooling.UNTIL_FETCHED if is_remote else spooling.UNTIL_FETCHED_OR_EXPIRED
    for ad in (shared, *jobs) if awaits_fetch else ():
        if ad is shared or ad.has_own(spooling.LEAVE):
            ad.set_text(spooling.LEAVE, _either(stay, ad.text(spooling.LEAVE)))
    if not is_remote and all(map(spooling.runs_on_submit_host, jobs)):
        warn(f"Nothing is spooled: {spooling.obstacle(jobs[0])}.")
    else:
        if any(job_files.transfer_mode(job) == "NO" for job in jobs):
            warn(_NEEDS_SCRATCH)
        _spool_inputs(connection, shared, jobs, is_remote)
    return Cluster(cluster.id, shared.own(), [job.own() for job in jobs])


def _spool_inputs(
    connection: ScheddConnection, shared: ClassAd, jobs: list[ClassAd], is_remote: bool
) -> None:
    for job in jobs:
        if problem := spooling.obstacle(job) or (is_remote and _obstacle_from_afar(job)):
            raise _refusal(problem)
    try:
        snapshot = Snapshot(path for job in jobs for path in spooling.input_paths(job))
        digest = _upload(connection, snapshot)
    except TransferError as error:
        raise _refusal(str(error)) from None
    for ad in (shared, *jobs):
        ad.delete("ShouldTransferFiles")
        ad.delete(spooling.FINGERPRINT)
    # Or on a shared file system the jobs would run on the files as they are by then.
    shared.set("ShouldTransferFiles", "YES")
    shared.set(spooling.MANIFEST, digest)
    for job in jobs:
        if (mark := literal(snapshot.fingerprint(job))) != job.text(spooling.FINGERPRINT):
            (shared if job is jobs[0] else job).set_text(spooling.FINGERPRINT, mark)
    if is_remote:
        shared.set(spooling.SPOOLS_OUTPUTS, True)
        shared.set(spooling.RECORD, SubmitRecord.write(shared, jobs))


def _obstacle_from_afar(job: ClassAd) -> str:
    if credentials.sources(job):
        return "a proxy or a token is not sent to another computer, so log in and submit there"
    names = (name for name in map(job.string, spooling.OUTPUT_NAMES) if "$$(" in name)
    return next((f"the name {name} is not known until the job runs" for name in names), "")


def _refusal(problem: str) -> RefusedError:
    return RefusedError(f"The jobs cannot be spooled: {problem}. Nothing was queued.")


def _either(condition: str, own: str | None) -> str:
    if own in (None, "false", "undefined"):
        return condition
    return own if condition in own else f"({condition}) || ({own})"


def _upload(connection: ScheddConnection, snapshot: Snapshot) -> str:
    """Send what the host lacks of the snapshot, and return the digest of its manifest."""
    manifest = manifests.encode(snapshot.manifest)
    if len(manifest) > manifests.MAX_MANIFEST_BYTES:
        limit = manifests.MAX_MANIFEST_BYTES // 2**20
        reason = f"their list of files is over {limit} MiB; send archives, or submit them in parts"
        raise TransferError(errno.E2BIG, reason)
    own = blake3(manifest).hexdigest()
    sizes = {digest: size for digest, (_, size) in snapshot.sources.items()} | {own: len(manifest)}

    def read(digest: str, offset: int) -> Iterable[bytes]:
        if digest != own:
            return read_pieces(snapshot.sources[digest][0], offset)
        return (manifest[at : at + PIECE_BYTES] for at in range(offset, sizes[own], PIECE_BYTES))

    def pieces(missing: Mapping[str, int]) -> Iterator[ContentPiece]:
        for digest in filter(sizes.__contains__, missing):
            offset, size = missing[digest], sizes[digest]
            for data in read(digest, offset) if size else [b""]:
                if offset < size or not size:  # what a file has gained since is left out
                    yield ContentPiece(digest, size, offset, data[: size - offset])
                offset += len(data)
            if offset < size:
                raise TransferError(errno.EBUSY, f"{snapshot.sources[digest][0]} is changing")

    unasked = iter(sizes.items())
    while some := dict(islice(unasked, MAX_LISTED)):
        missing = pieces(connection.call(BeginUpload(some)))
        for batch in filter(None, in_batches(missing, PIECE_BYTES, _PIECES_PER_REQUEST)):
            connection.post(UploadContent(batch))
    return own
