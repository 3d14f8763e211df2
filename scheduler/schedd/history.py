"""The jobs that have left the queue, in an SQLite file. Its calls block."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ....shared.classad import Attributes, ClassAd
from ....shared.client.requests import Selection
from ....shared.errors import KunturError
from ....shared.job.ids import JobId
from .sieve import Sieve

FORMAT_VERSION = 1
HISTORY_FILE = "history.sqlite"  # in SPOOL

_TEXTS_PER_PIECE = 2000
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS clusters (id INTEGER PRIMARY KEY, owner TEXT NOT NULL, ad TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS jobs (
    position INTEGER PRIMARY KEY,
    cluster INTEGER NOT NULL,
    proc INTEGER NOT NULL,
    ad TEXT NOT NULL,
    UNIQUE (cluster, proc)
);
CREATE INDEX IF NOT EXISTS jobs_in_order ON jobs (cluster, position);
PRAGMA user_version = {FORMAT_VERSION};
"""


class PastJob(NamedTuple):
    id: JobId
    owner: str
    ad: ClassAd  # chained to its cluster's


class HistoryFile:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT, 0o600))  # it holds environments
        try:
            self._database = sqlite3.connect(path, check_same_thread=False)
            [(version,)] = self._database.execute("PRAGMA user_version")
            if version > FORMAT_VERSION:
                raise KunturError(f"{path} has format {version}, written by a newer Kuntur")
            self._database.execute("PRAGMA journal_mode = WAL")
            self._database.execute("PRAGMA synchronous = FULL")
            if version == 0:
                self._database.executescript(_SCHEMA)
        except sqlite3.Error as error:
            raise KunturError(f"cannot open the history in {path}: {error}") from None

    def add(self, jobs: Sequence[PastJob]) -> None:
        """Jobs that it has already are left as they are."""
        clusters = {job.id.cluster: job for job in jobs}
        with self._database:
            self._database.executemany(
                "INSERT OR IGNORE INTO clusters VALUES (?, ?, ?)",
                [(key, job.owner, _shared_text(job.ad)) for key, job in clusters.items()],
            )
            self._database.executemany(
                "INSERT OR IGNORE INTO jobs (cluster, proc, ad) VALUES (?, ?, ?)",
                [(*job.id, json.dumps(job.ad.own(), separators=(",", ":"))) for job in jobs],
            )

    def last_cluster(self) -> int:
        [(last,)] = self._database.execute("SELECT coalesce(max(id), 0) FROM clusters")
        return int(last)

    def procs(self, cluster: int) -> set[int]:
        rows = self._database.execute("SELECT proc FROM jobs WHERE cluster = ?", [cluster])
        return {proc for (proc,) in rows}

    def position(self, job: JobId) -> int | None:
        query = "SELECT position FROM jobs WHERE cluster = ? AND proc = ?"
        return next((position for (position,) in self._database.execute(query, job)), None)

    def texts(
        self, selection: Selection, names: Sequence[str]
    ) -> Iterator[list[tuple[JobId, str]]]:
        """For each named job, a JSON list that begins with its own texts for `names`.

        They come in pieces, between which the file may be used for other things.
        """
        conditions, values = _naming(selection)
        # Given two paths or more, SQLite answers with a list, and leaves its strings encoded.
        paths = [f'$."{name}"' for name in [*names, ""][: max(len(names), 2)]]
        rows = self._database.execute(
            f"SELECT cluster, proc, json_extract(ad{', ?' * len(paths)}) "
            f"FROM jobs WHERE {' AND '.join(conditions)}",
            [*paths, *values],
        )
        while piece := rows.fetchmany(_TEXTS_PER_PIECE):
            yield [(JobId(cluster, proc), texts) for cluster, proc, texts in piece]

    def later_clusters(self, cluster: int, owner: str, name: str) -> list[int]:
        """The owner's that name this cluster in the attribute `name`."""
        query = "SELECT id FROM clusters WHERE id > ? AND owner = ? AND json_extract(ad, ?) = ?"
        rows = self._database.execute(query, [cluster, owner, f'$."{name}"', str(cluster)])
        return [later for (later,) in rows]

    def latest_clusters(self, owner: str, limit: int) -> list[int]:
        """Newest first, and without the nodes of DAGs."""
        rows = self._database.execute(
            "SELECT id FROM clusters WHERE owner = ? AND json_extract(ad, '$.DAGManJobId') IS NULL "
            "ORDER BY id DESC LIMIT ?",
            [owner, limit],
        )
        return [cluster for (cluster,) in rows]

    def page(
        self,
        selection: Selection,
        beyond: int | None,
        size: int,
        *,
        forwards: bool,
        sieve: Sieve | None = None,
    ) -> list[tuple[int, PastJob]]:
        """Up to `size` of the named jobs, with their positions, going on from `beyond`.

        The last is there whatever the `sieve` says, to show how far the search has come.
        """
        conditions, values = _naming(selection)
        if beyond is not None:
            conditions.append(f"position {'>' if forwards else '<'} {beyond:d}")
        rows = self._database.execute(
            f"SELECT position, cluster, proc, ad FROM jobs WHERE {' AND '.join(conditions)} "
            f"ORDER BY position {'ASC' if forwards else 'DESC'} LIMIT {size:d}",
            values,
        ).fetchall()
        parents = {cluster: self._cluster(cluster) for cluster in {row[1] for row in rows}}
        page = []
        for position, cluster, proc, text in rows:
            owner, shared, parent = parents[cluster]
            if sieve and not sieve(shared, text) and position != rows[-1][0]:
                continue
            ad = ClassAd(json.loads(text), parent)
            page.append((position, PastJob(JobId(cluster, proc), owner, ad)))
        return page

    def _cluster(self, cluster: int) -> tuple[str, str, ClassAd]:
        query = "SELECT owner, ad FROM clusters WHERE id = ?"
        [(owner, text)] = self._database.execute(query, [cluster])
        return owner, text, ClassAd(json.loads(text))


def _shared_text(ad: ClassAd) -> str:
    shared: Attributes = ad.parent.own() if ad.parent else {}
    return json.dumps(shared, separators=(",", ":"))


def _naming(selection: Selection) -> tuple[list[str], list[str]]:
    each = "SELECT value FROM json_each(?)"
    ways = {
        f"cluster IN ({each})": selection.clusters,
        "(cluster, proc) IN (SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') "
        "FROM json_each(?))": selection.jobs,
        # The plus keeps SQLite reading in order of position, as an owner may have most of the jobs.
        f"+cluster IN (SELECT id FROM clusters WHERE owner IN ({each}))": selection.owners,
    }
    used = {condition: json.dumps(names) for condition, names in ways.items() if names}
    return [f"({' OR '.join(used) or 'true'})"], list(used.values())
