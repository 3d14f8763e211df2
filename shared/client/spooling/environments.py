"""Sends the host the Python environments of a cluster's jobs, from the user's cache."""

from ...classad import ClassAd, literal
from ...environments.archive import archives_folder
from ...job import python_environment as names
from ...job.spooling import is_digest
from ...job.submission import Cluster
from ...protocol.client.spool import BeginUpload, ContentPiece, UploadContent
from ...system.paths import ad_path
from ..connection import RefusedError, ScheddConnection
from .snapshot import read_pieces


def send_environments(connection: ScheddConnection, cluster: Cluster, sent: set[str]) -> Cluster:
    """The cluster as it is to be queued. `sent` gathers the archives of one submission."""
    shared = ClassAd(cluster.ad)
    jobs = [shared, *(ClassAd(own, shared) for own in cluster.jobs if names.ARCHIVE in own)]
    by_archive = {digest: job for job in jobs if is_digest(digest := job.string(names.ARCHIVE))}
    for digest in by_archive.keys() - sent:
        _send(connection, digest, by_archive[digest])
        sent.add(digest)
    return cluster._replace(ad=cluster.ad | {names.SPOOLED: literal(",".join(sorted(by_archive)))})


def _send(connection: ScheddConnection, digest: str, job: ClassAd) -> None:
    path, size = archives_folder() / digest, job.integer(names.ARCHIVE_BYTES)
    if (offset := connection.call(BeginUpload({digest: size})).get(digest)) is None:
        return
    if not path.is_file():
        raise RefusedError(
            f"The environment that was resolved from {job.string(names.FILE)} is no longer kept. "
            "Nothing was queued. To resolve it afresh, submit again, or rerun with --reread."
        )
    for data in read_pieces(ad_path(str(path)), offset):
        connection.post(UploadContent([ContentPiece(digest, size, offset, data)]))
        offset += len(data)
