"""Fills in `$$(Name)`, `$$(Name:default)` and `$$([expression])` from the matched slot."""

import posixpath
import re
from collections.abc import Iterator
from functools import partial

from ..classad import ERROR, UNDEFINED, Attributes, ClassAd, Value, literal, parse, references
from ..classad.ad import load
from ..classad.limits import MAX_LENGTH
from ..errors import KunturError
from . import job_files, urls
from .gangs import on_first_node

MAX_MACROS = 100
MATCHED_PREFIX = "MATCH_EXP_"  # of the attributes that record what a match filled in

_MACRO = re.compile(r"\$\$\((?:\[(?P<expression>.*?)\]|(?P<name>[\w.]+)(?::(?P<default>[^)]*))?)\)")
_RECORD_PREFIXES = (MATCHED_PREFIX.lower(), "holdreason", "lastholdreason")
# The submit host opens these as the owner, so a machine may choose part of a name, and no more.
_FILE_ATTRIBUTE = re.compile(
    r"(?i)Cmd|In|Out|Err|Iwd|OutputDirectory|JarFiles|Transfer(Input|Output(Remaps)?)"
)
_FILES_OF_ANY_JOB = re.compile(
    "|".join(
        [
            "(?i)x509userproxy|ScitokensFile|(Output|Checkpoint)Destination|TransferPlugins",
            *urls.S3_FILES,
        ]
    )
)
_CHANGES_THE_FOLDER = re.compile(r"[/,;=\\]|\A[\s.]*\Z")


class ExpansionError(KunturError):
    """A `$$()` macro cannot be filled in, or would give a path that is not safe."""


def uses_match_macros(attributes: Attributes) -> bool:
    return any("$$(" in text for text in attributes.values())


def expand_match_macros(job: ClassAd, slot: ClassAd) -> Attributes:
    """The job's string attributes that hold such macros, with them filled in."""
    templates = dict(_templates(job))
    if sum(text.count("$$(") for text in templates.values()) > MAX_MACROS:
        raise ExpansionError(f"A job may have at most {MAX_MACROS} $$ expressions.")
    expanded, room = {}, MAX_LENGTH

    def fill(name: str, macro: re.Match[str]) -> str:
        nonlocal room
        text = _fill(macro, job, slot)
        if (room := room - len(text)) < 0:
            raise ExpansionError(f"The job's $$ expressions give over {MAX_LENGTH} characters.")
        if _names_files(name, job) and _is_unsafe(text, name):
            _check_origin(macro, name, job, slot)
        return text

    for name, text in templates.items():
        expanded[name] = literal(_MACRO.sub(partial(fill, name), text))
    return expanded


def returned_stream_path(job: ClassAd, attribute: str) -> str:
    """Where `Out` or `Err` is on the submit host, with what its last match filled in."""
    folder, name = (
        job.string(MATCHED_PREFIX + each, job.string(each))
        for each in (job_files.OUTPUT_DIRECTORY, attribute)
    )
    return on_first_node(job_files.in_iwd(job, posixpath.join(folder, name)))


def _templates(job: ClassAd) -> Iterator[tuple[str, str]]:
    for name, text in job.attributes().items():
        if "$$(" in text and not name.lower().startswith(_RECORD_PREFIXES):
            value = parse(text).constant
            if isinstance(value, str):
                yield name, value


def _names_files(name: str, job: ClassAd) -> bool:
    if _FILES_OF_ANY_JOB.fullmatch(name):
        return True
    if name.lower() == "cmd" and job_files.executable(job) is None:
        return False
    return bool(_FILE_ATTRIBUTE.fullmatch(name)) and job_files.transfer_mode(job) != "NO"


def _is_unsafe(text: str, name: str) -> bool:
    splits = name.lower() == "jarfiles" and text.split() != [text]
    return splits or _CHANGES_THE_FOLDER.search(text) is not None


def _check_origin(macro: re.Match[str], name: str, job: ClassAd, slot: ClassAd) -> None:
    """Refuse a path that comes from the slot. The slot may still pick one of the job's own."""
    _, asked = references(job, [macro["name"] or macro["expression"]])
    asked |= set((macro["name"] or "").split("."))  # a name is looked up in the slot first
    for attribute in sorted(asked):
        value = slot.evaluate(attribute, job)
        if _is_unsafe(_as_text(value), name):
            raise ExpansionError(
                f"Cannot expand {macro[0]} in {name}: {slot.string('Name')} gives "
                f"{literal(value)[:100]}, and a machine may choose only part of a file's name."
            )


def _as_text(value: Value) -> str:
    return value if isinstance(value, str) else literal(value)


def _fill(macro: re.Match[str], job: ClassAd, slot: ClassAd) -> str:
    if macro["name"] == "DOLLARDOLLAR":
        return "$$"
    if macro["name"]:
        value = load(macro["name"]).evaluate(slot, job)
    else:
        value = load(macro["expression"]).evaluate(job, slot)
    if value is not UNDEFINED and value is not ERROR:
        return _as_text(value)
    if macro["default"] is not None:
        return macro["default"]
    inner = macro[0].removeprefix("$$")
    raise ExpansionError(f"Cannot expand $$ expression {inner}: {slot.string('Name')} lacks it.")
