"""Records which files a cluster was made from, so that a rerun can tell if they have changed."""

import json
import os
from collections.abc import Callable
from zlib import crc32

from ..classad import ClassAd, literal
from ..config import Config
from ..job import submission
from ..job.submission import Cluster
from ..macros import MacroError, Source
from ..macros.source import recording_files
from .build_cache import BuildCache
from .description import Description, SubmitOptions
from .reader import build

_MAX_SOURCES = 20
_FROM_COMMAND_LINE = ("macros", "append", "overrides", "queue")


def build_with_provenance(
    description: Description,
    config: Config,
    new_cluster: Callable[[], int],
    options: SubmitOptions,
    cache: BuildCache | None = None,
) -> list[Cluster]:
    """`build`, with the attributes of `job.submission` in each cluster's ad."""
    indexes: dict[int, int] = {}  # by cluster
    added = {name: value for name in _FROM_COMMAND_LINE if (value := getattr(description, name))}
    if description.items is not None:
        added["items"] = True  # a program's items cannot be read again
    digests = {}
    if not description.name.startswith("<"):
        digests[os.path.abspath(description.name)] = _digest(description.text)

    def record(source: Source) -> None:
        if 0 < len(digests) < _MAX_SOURCES:
            digests[os.path.abspath(source.name)] = _digest(source.text)

    def numbered() -> int:
        cluster = new_cluster()
        indexes[cluster] = len(indexes)
        return cluster

    def marked(cluster: Cluster) -> Cluster:
        marks = {submission.SUBMIT_DIRECTORY: literal(os.path.abspath(options.directory))}
        if digests:
            marks[submission.SUBMIT_SOURCES] = literal([list(each) for each in digests.items()])
            if added:
                marks[submission.SUBMIT_OPTIONS] = literal(json.dumps(added))
            if index := indexes[cluster.id]:
                marks[submission.SUBMIT_CLUSTER_INDEX] = str(index)
        return cluster._replace(ad=cluster.ad | marks)

    if on_growth := options.on_growth:
        options = options._replace(on_growth=lambda cluster: on_growth(marked(cluster)))
    with recording_files(record):
        return list(map(marked, build(description, config, numbered, options, cache=cache)))


def sources(job: ClassAd) -> dict[str, str]:
    """By path, each file's digest. The submit file is the first."""
    pairs = [each for each in job.elements(submission.SUBMIT_SOURCES) if isinstance(each, list)]
    return {str(pair[0]): str(pair[-1]) for pair in pairs if pair}


def changed_sources(job: ClassAd) -> list[str]:
    """The cluster's files that have been edited since. One that is gone, or was a pipe, has not."""
    return [
        path
        for path, digest in sources(job).items()
        if os.path.isfile(path) and _differs(path, digest)
    ]


def current_description(job: ClassAd) -> Description | None:
    """The submit file as it is today, with the same command line. None if that is not known."""
    try:
        added = json.loads(job.string(submission.SUBMIT_OPTIONS, "{}"))
    except ValueError:
        return None
    if not (files := sources(job)) or not set(added) <= set(_FROM_COMMAND_LINE):
        return None
    return Description.from_file(next(iter(files)))._replace(**added)


def _differs(path: str, digest: str) -> bool:
    try:
        return _digest(Source.from_file(path).text) != digest
    except MacroError:
        return True


def _digest(text: str) -> str:
    return f"{crc32(text.encode(errors='surrogatepass')):08x}"
