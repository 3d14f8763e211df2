"""Adds to the event logs on this computer the events that wait on the host, each once."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import dropwhile

from ...classad import ClassAd
from ...errors import KunturError
from ...job.ids import JobId
from ...job.spooling import RECORD, log_paths, spooled_log_name
from ...job.submission import Cluster
from ...protocol.client.spool import SpooledOutput
from .download import Reader, read_each
from .placing import OutputPlacer
from .record import LogPosition, SubmitRecord

_AFTER_EVENT = re.compile(rb"(?<=\n\.\.\.\n)|(?<=</c>\n)")


def begin_logs(read: Reader, cluster: Cluster) -> None:
    """Fetch a new cluster's submit events. If that fails, they come with the next fetch."""
    shared = ClassAd(cluster.ad | {"ClusterId": str(cluster.id)})
    jobs = (ClassAd(own | {"ProcId": str(proc)}, shared) for proc, own in enumerate(cluster.jobs))
    with suppress(KunturError), SubmitRecord.open(shared.string(RECORD)) as record:
        if record:
            fetch_logs(read, record, (OutputPlacer(job, record) for job in jobs if log_paths(job)))


def fetch_logs(
    read: Reader, record: SubmitRecord, placers: Iterable[OutputPlacer]
) -> dict[JobId, str]:
    """Bring the logs of one cluster's jobs up to date. Returns why not, for those that are not."""
    users: dict[tuple[str, str], list[OutputPlacer]] = {}
    for placer in placers:
        for source, path in placer.logs.items():
            users.setdefault((spooled_log_name(source), path), []).append(placer)
    logs = [(SpooledOutput(jobs[0].id, "log", name), path) for (name, path), jobs in users.items()]
    positions = [record.log_position(log.job.cluster, log.name) for log, _ in logs]
    wanted = [(log, position.fetched) for (log, _), position in zip(logs, positions, strict=True)]
    failures: dict[JobId, str] = {}
    for place, pieces in read_each(read, wanted):
        (log, path), text = logs[place], b"".join(piece.data for piece in pieces)
        jobs = users[log.name, path]
        try:
            if text:
                os.stat(jobs[0].folder)  # if it is gone, it is not made again
                record.move_log(log.job.cluster, log.name, append(path, text, positions[place]))
        except OSError as error:
            failures |= {job.id: f"cannot write {path}: {error.strerror}" for job in jobs}
    return failures


def append(path: str, text: bytes, position: LogPosition) -> LogPosition:
    """Add the whole events of `text`, but for those that an interrupted fetch has added."""
    *events, _ = _AFTER_EVENT.split(text)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "a+b") as file:
        file.seek(position.size)
        present = set(_AFTER_EVENT.split(file.read()))
        file.write(b"".join(dropwhile(present.__contains__, events)))
        file.flush()
        os.fsync(file)
        return LogPosition(
            position.fetched + sum(map(len, events)), os.fstat(file.fileno()).st_size
        )
