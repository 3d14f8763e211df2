"""Queueing jobs."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence

from ...shared.client import Schedd
from ...shared.job.arguments import join_quoted
from ...shared.job.cluster import Cluster
from ...shared.job.environment import format_quoted
from ...shared.job.ids import JobId
from ...shared.submit import Description, Options, SubmitError, build, keys
from ...shared.submit.description import macro_text
from ..why.warning import warnings_about


def submit(
    description: str | Mapping[str, object] | os.PathLike[str],
    *,
    items: Iterable[object] | None = None,
    count: int | None = None,
) -> list[JobId]:
    """Queue all the jobs of a description, or on any mistake none, and return their ids.

    `description` is the text of a submit file, a mapping of submit keys, or a `Path`. Each of
    `items` makes a job: a mapping sets macros, and any other value sets `$(Item)`. `count` is the
    number of jobs, or of jobs for each item.
    """
    if isinstance(items, str | bytes | Mapping):
        raise TypeError("items takes one value for each job; put this one in a list")
    described = _describe(description)._replace(
        queue=None if count is None else f"{count:d}",
        items=None if items is None else map(_item, items),
    )
    notes: list[str] = []
    with Schedd() as schedd:
        clusters = build(described, schedd.config, schedd.new_cluster, Options(warn=notes.append))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        if clusters:
            schedd.submit(clusters)
            for note in warnings_about(schedd, [cluster.id for cluster in clusters]):
                # Made an error, it would hide the ids of jobs that have been queued.
                with contextlib.suppress(UserWarning):
                    warnings.warn(note, stacklevel=2)
    return job_ids(clusters)


def job_ids(clusters: Sequence[Cluster]) -> list[JobId]:
    return [JobId(cluster.id, proc) for cluster in clusters for proc in range(len(cluster.jobs))]


def value_text(name: str, value: object) -> str:
    """A Python value in the notation of the submit key `name`."""
    key = keys.BY_NAME.get(name.lower())
    if isinstance(value, Mapping):
        if key is not keys.ENVIRONMENT:
            raise TypeError(f"{name} cannot be a mapping; only environment can")
        return _double_quoted(format_quoted({str(k): _word(v) for k, v in value.items()}))
    if not isinstance(value, list | tuple):
        return macro_text(value)
    words = [_word(word) for word in value]
    if key is keys.ARGUMENTS:
        return _double_quoted(join_quoted(words))
    if split := [word for word in words if "," in word]:
        raise SubmitError(f"{name}: commas part the entries, so {split[0]!r} cannot be one")
    return ", ".join(words)


def _word(value: object) -> str:
    return os.fsdecode(value) if isinstance(value, bytes | os.PathLike) else str(value)


def _double_quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def _texts(values: Mapping[str, object]) -> dict[str, str]:
    return {name: value_text(name, value) for name, value in values.items()}


def _item(item: object) -> dict[str, str]:
    return _texts(item if isinstance(item, Mapping) else {"Item": item})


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
