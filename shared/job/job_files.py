"""What a job's ad says about its files. Both ends read it, and neither takes the other's word."""

from __future__ import annotations

import posixpath
import re
from typing import Literal, NamedTuple

from ..classad import ClassAd
from .checkpoints import restarts_from_checkpoints
from .status import Universe

Stream = Literal["stdout", "stderr"]

NULL = "/dev/null"
# Files whose names begin so are Kuntur's own, and never travel.
OWN_PREFIX = ".kuntur-"
CHIRP_CONFIG_FILE = ".chirp.config"  # its own too, under the name that HTCondor gives it
OUTPUT_DIRECTORY = "OutputDirectory"
STREAM_SUFFIXES: dict[Stream, str] = {"stdout": "Out", "stderr": "Err"}

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*://")
_UP_TO_SEMICOLON = re.compile(r"(?:\\.?|[^;\\])+")
_AROUND_EQUALS = re.compile(r"((?:\\.|[^=\\])*)=(.*)")
_ESCAPE = re.compile(r"\\([;=\\])")


class ListedFile(NamedTuple):
    """A file or folder that the job names, and what it is called at the other end."""

    source: str  # a URL, or a path that may be relative to the sender's folder
    name: str  # empty: a folder's contents, placed at the top


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def transfer_mode(job: ClassAd) -> str:
    """YES, NO or IF_NEEDED."""
    return job.string("ShouldTransferFiles", "NO").upper()


def executable(job: ClassAd) -> ListedFile | None:
    """The executable, if it travels."""
    if not job.boolean("TransferExecutable", True):
        return None
    return entry_of(job.string("Cmd"))


def stdin(job: ClassAd) -> ListedFile | None:
    """The job's stdin, if it travels, whole or as a stream."""
    path = job.string("In") or NULL
    return entry_of(path) if path != NULL and job.boolean("TransferIn", True) else None


def streams_stdin(job: ClassAd) -> bool:
    """A pipe can be neither saved nor read again, so a job that may need that gets the file."""
    entry = stdin(job) if job.boolean("StreamIn") and not restarts_from_checkpoints(job) else None
    return entry is not None and not is_url(entry.source)


def listed_inputs(job: ClassAd) -> list[ListedFile]:
    return _entries(job, job.string("TransferInput"))


def jars(job: ClassAd) -> list[ListedFile]:
    if "JarFiles" not in job or job.integer("JobUniverse") != Universe.JAVA:
        return []
    return _entries(job, re.sub(r"\s", ",", job.string("JarFiles")))


def parse_plugins(text: str) -> dict[str, str]:
    """Read `scheme, scheme = program; scheme = program` as the program for each scheme."""
    rules = (rule.partition("=") for rule in text.split(";"))
    return {
        scheme: path.strip()
        for schemes, _, path in rules
        for scheme in schemes.lower().replace(",", " ").split()
    }


def own_plugins(job: ClassAd) -> dict[str, ListedFile]:
    """The transfer plug-ins that travel with the job, by the scheme that each serves."""
    listed = parse_plugins(job.string("TransferPlugins")) if "TransferPlugins" in job else {}
    return {scheme: entry_of(path) for scheme, path in listed.items() if path}


def inputs(job: ClassAd) -> list[ListedFile]:
    """All that is in place before the job starts."""
    standard = [None if streams_stdin(job) else stdin(job), executable(job)]
    standard += dict.fromkeys(own_plugins(job).values())
    return listed_inputs(job) + jars(job) + [entry for entry in standard if entry]


def listed_outputs(job: ClassAd) -> list[ListedFile] | None:
    """None if the job lists none, and so returns its new and changed top-level files."""
    listed = job.evaluate("TransferOutput")
    return _entries(job, listed) if isinstance(listed, str) else None


def remapped_outputs(job: ClassAd) -> dict[str, bool]:
    """What a job that lists no outputs returns if it exists, and whether each may be a folder.

    A machine chooses the names in a folder, so a remap to `..` or to a whole bucket takes none.
    """
    remaps = job.string("TransferOutputRemaps")
    if not remaps or listed_outputs(job) is not None:
        return {}
    return {
        name: not place.partition("?")[0].endswith("/") if is_url(place) else is_plain_name(place)
        for name, place in parse_remaps(remaps).items()
        if is_plain_name(name) and not is_own(name)
    }


def returned_streams(job: ClassAd) -> dict[Stream, str]:
    """Where stdout and stderr go on the submit host. If they share a file, both name it."""
    paths: dict[Stream, str] = {}
    for stream, suffix in STREAM_SUFFIXES.items():
        path = job.string(suffix) or NULL
        if path != NULL and job.boolean(f"Transfer{suffix}", True):
            paths[stream] = in_output_folder(job, path)
    return paths


def live_streams(job: ClassAd) -> list[Stream]:
    """Those that are sent while the job runs. A shared file travels once, as stdout."""
    paths = returned_streams(job)
    live = [stream for stream in paths if job.boolean(f"Stream{STREAM_SUFFIXES[stream]}")]
    return ["stdout"] if live and len(set(paths.values())) < len(paths) else live


def parse_remaps(text: str) -> dict[str, str]:
    """Read `name = place; name = place`, where a backslash escapes `;` and `=`."""
    remaps: dict[str, str] = {}
    for rule in _UP_TO_SEMICOLON.findall(text):
        if sides := _AROUND_EQUALS.fullmatch(rule):
            name, place = (_ESCAPE.sub(r"\1", side.strip()) for side in sides.groups())
            if name and place:
                remaps.setdefault(posixpath.normpath(name), place)
    return remaps


def core_name(job: ClassAd) -> str:
    return f"core.{job.integer('ClusterId')}.{job.integer('ProcId')}"


def in_iwd(job: ClassAd, path: str) -> str:
    return beneath(job.string("Iwd", "/"), path)


def in_output_folder(job: ClassAd, path: str) -> str:
    """Where an output comes back to: beneath the job's `output_directory`, or else its Iwd."""
    folder = job.string(OUTPUT_DIRECTORY)
    return in_iwd(job, posixpath.join(folder, path) if folder else path)


def beneath(folder: str, path: str) -> str:
    """`path` seen from `folder`, tidied. `..` stays, since links give it its meaning."""
    whole = path if path.startswith("/") else f"{folder}/{path}"
    if whole.startswith("/") and "//" not in (ended := f"{whole}/") and "/./" not in ended:
        return whole
    parts = whole.split("/")
    return "/" + "/".join(part for part in parts if part not in ("", "."))


def is_plain_name(name: str) -> bool:
    """Whether `name` can only lead downwards from a folder, links aside."""
    return "\0" not in name and all(part not in ("", ".", "..") for part in name.split("/"))


def is_own(name: str) -> bool:
    return f"/{OWN_PREFIX}" in f"/{name}" or name == CHIRP_CONFIG_FILE


def parents(name: str) -> list[str]:
    """The folders that lead to a plain name, outermost first."""
    return [name[:end] for end, letter in enumerate(name) if letter == "/"]


def _entries(job: ClassAd, listed: str) -> list[ListedFile]:
    return entries_of(listed, job.boolean("PreserveRelativePaths")) if listed else []


def entries_of(listed: str, keep_paths: bool) -> list[ListedFile]:
    return [entry_of(source, keep_paths) for item in listed.split(",") if (source := item.strip())]


def entry_of(source: str, keep_path: bool = False) -> ListedFile:
    if is_url(source):
        return ListedFile(source, source.partition("?")[0].rpartition("/")[2])
    tidy = "/".join(part for part in source.split("/") if part not in ("", "."))
    if keep_path and not source.startswith("/") and is_plain_name(tidy):
        return ListedFile(source, tidy)
    name = posixpath.basename(source)
    return ListedFile(source, name if is_plain_name(name) else "")


def byte_limit(job: ClassAd, attribute: str) -> int | None:
    """From MaxTransferInputMB or MaxTransferOutputMB."""
    megabytes = job.integer(attribute, -1)
    return megabytes * 2**20 if megabytes >= 0 else None
