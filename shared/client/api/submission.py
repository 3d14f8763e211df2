"""`kuntur.submit`, which writes Python's values in the submit language and queues jobs."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...job.ids import JobId
from ...job.submission import Cluster
from ...macros import masking
from ...quoting import join_quoted
from ...submit import BuildCache, Description, SubmitError, SubmitOptions, keys
from ...submit.description import ItemTable, macro_text
from ...submit.provenance import build_with_provenance
from .. import Schedd
from ..why.submit_warnings import submit_with_warnings

# A workflow submits many descriptions that are much alike.
_cache = BuildCache(for_one_batch=False)


def submit(
    description: str | Mapping[str, object] | os.PathLike[str],
    *,
    items: Iterable[object] | None = None,
    count: int | None = None,
    spool: bool = False,
) -> list[JobId]:
    """Queue all the jobs of a description, or on any mistake none, and return their ids.

    `description` is the text of a submit file, a mapping of submit keys, or a `Path`. Each of
    `items` makes a job: a mapping or a DataFrame's row sets macros, and any other value sets
    `$(Item)`. `count` is the number of jobs, or of jobs for each item. With `spool`, the executable
    and inputs are copied now, and completed jobs stay in the queue until `transfer_data`.
    """
    if isinstance(items, str | bytes | Mapping):
        raise TypeError("items takes one value for each job; put this one in a list")
    described = _describe(description)._replace(
        queue=None if count is None else f"{count:d}",
        items=None if items is None else _items(items),
    )
    with Schedd() as schedd:
        if clusters := build_clusters(schedd, described):
            queue_clusters(schedd, clusters, spool=spool)
    return job_ids(clusters)


def build_clusters(schedd: Schedd, description: Description) -> list[Cluster]:
    """The description's jobs, under ids that this connection has reserved. It may warn."""
    notes: list[str] = []
    options = SubmitOptions(notes.append)
    try:
        clusters = build_with_provenance(
            description, schedd.config, schedd.new_cluster, options, _cache
        )
    except SubmitError as error:
        for note in notes:  # one of them may name the cause
            error.add_note(note)
        raise
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return clusters


def queue_clusters(schedd: Schedd, clusters: Sequence[Cluster], *, spool: bool = False) -> None:
    """Queues the clusters, and warns of jobs that no machine could run."""
    for note in submit_with_warnings(schedd, clusters, spool=spool):
        # Made an error, it would hide the ids of jobs that have been queued.
        with contextlib.suppress(UserWarning):
            warnings.warn(note, stacklevel=3)


def job_ids(clusters: Sequence[Cluster]) -> list[JobId]:
    return [JobId(cluster.id, proc) for cluster in clusters for proc in range(len(cluster.jobs))]


def value_text(name: str, value: object) -> str:
    """A Python value in the notation of the submit key `name`."""
    key = keys.BY_NAME.get(name.lower())
    if isinstance(value, Mapping):
        if key is not keys.ENVIRONMENT:
            raise TypeError(f"{name} cannot be a mapping; only environment can")
        return _word_list([f"{variable}={_word(text)}" for variable, text in value.items()])
    if not isinstance(value, list | tuple):
        return macro_text(value)
    words = [_word(word) for word in value]
    if key is keys.ARGUMENTS:
        return _word_list(words)
    if split := [word for word in words if "," in word]:
        raise SubmitError(f"{name}: commas part the entries, so {split[0]!r} cannot be one")
    return ", ".join(words)


def _word(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def _word_list(words: list[str]) -> str:
    if any("$" in word for word in words):  # no quotes would be safe from what a macro holds
        return masking.WORD_BREAK.join(["", *words, ""])
    return '"' + join_quoted(words).replace('"', '""') + '"'


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {name: value_text(name, value) for name, value in values.items()}


def _items(items: Iterable[object]) -> Iterable[dict[str, str]] | ItemTable:
    return _frame(items) if hasattr(items, "columns") else map(_item, items)


def _item(item: object) -> dict[str, str]:
    given = item if isinstance(item, Mapping) else {"Item": item}
    return {
        # The lines of an open file still have their ends.
        name: value.rstrip("\r\n") if isinstance(value, str) else value_text(name, value)
        for name, value in given.items()
    }


def _frame(frame: Any) -> ItemTable:
    """The rows of a pandas, Polars or Arrow table, which itself iterates over its columns."""
    if hasattr(frame, "to_dicts"):
        records = frame.to_dicts()
    elif hasattr(frame, "to_pylist"):
        records = frame.to_pylist()
    elif hasattr(frame, "to_dict"):
        index = [name for name in getattr(getattr(frame, "index", None), "names", ()) if name]
        if index and not any(name in frame.columns for name in index):
            frame = frame.reset_index()
        records = frame.to_dict("records")
    else:
        raise TypeError("items cannot be this kind of table; pass its rows, as mappings")
    rows = [[_cell(str(name), value) for name, value in record.items()] for record in records]
    return ItemTable(list(map(str, next(iter(records), ()))), rows)


def _cell(name: str, value: object) -> str:
    if isinstance(value, str):
        return value
    return "" if str(value) in ("nan", "<NA>", "NaT") else value_text(name, value)


def _describe(description: str | Mapping[str, object] | os.PathLike[str]) -> Description:
    if isinstance(description, Mapping):
        return Description.from_mapping(_texts(description))
    if not isinstance(description, str):
        return Description.from_file(description)
    if "=" not in description and os.path.isfile(description):
        raise SubmitError(
            f"a string is a description's text; for a file, pass Path({description!r})"
        )
    return Description.from_text(description)
