"""What is wrong with one clause that no machine meets, and how it might have been meant."""

import difflib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...shared.classad import Attributes, ClassAd, clauses, literal, parse, tree
from ...shared.classad.analysis import spelled_references
from ...shared.classad.expr import load
from ...shared.classad.formats import to_old_syntax
from .words import clipped, some

# Submit adds clauses about these, and the job cannot do without them.
_NEEDS = {
    "hasjava": "Java",
    "hasmpi": "MPI",
    "haspvm": "PVM",
    "hascheckpointing": "CRIU, for checkpoints",
    "filesystemdomain": "the submit host's file system, as it transfers no files",
    "hasfiletransferpluginmethods": "a way to fetch its URLs",
    **dict.fromkeys(
        ["hasdocker", "hasdockerurl", "hascontainer", "hassif", "hassandboximage"],
        "a container runtime",
    ),
}
_STRING_OR_NAME = re.compile(r'"(?:[^"\\]|\\.)*"|\w+')
_LIKENESS = 0.7
_MOST_NAMES = 3


class Flaw(NamedTuple):
    sentences: list[str]
    unknown: str = ""  # an attribute that no machine has
    meant: str = ""  # the likely spelling of that, or of a value
    respelling: tuple[str, str] | None = None  # a word of the clause, and what to put for it
    is_needed: bool = False


def shown(text: str) -> str:
    return clipped(to_old_syntax(text))


def flaw_in(clause: str, job: ClassAd, slots: Sequence[ClassAd]) -> Flaw:
    """Of a job's clause."""
    own, sought = spelled_references(job, [clause])
    sentences = [
        f"The job has {name} = {shown(t)}." for name in own.values() if (t := job.text(name))
    ]
    sentences = sentences[:_MOST_NAMES]
    if need := next(filter(None, map(_NEEDS.get, sought)), None):
        return Flaw([f"The job needs a machine with {need}."], is_needed=True)
    sought.pop("currenttime", None)
    for name in sought.values():
        if not any(name in slot for slot in slots):
            known = {each for ad in slots for each in ad.attributes()}
            meant = _likely(name, known) or _likely(
                name, set(job.attributes()) - {f"Request{name}"}
            )
            hint = f" Did you mean {meant}?" if meant else ""
            sentence = f"No machine has an attribute named {name}.{hint}"
            return Flaw([sentence], name, meant, (name, meant) if meant else None)
    if lacking := [name for name in own.values() if name not in job]:
        sentences.append(f"The job has no attribute named {lacking[0]}.")
    offered: set[str] = set()
    for name in list(sought.values())[:_MOST_NAMES]:
        values = [slot.evaluate(name, job) for slot in slots if name in slot]
        offered.update(value for value in values if isinstance(value, str))
        sentences.append(f"On offer: {name} = {_range_of(values)}.")
    for word in _strings(load(clause).tree):
        if (meant := _likely(word, offered)) and meant != word:
            sentences[-1] += f" Did you mean {literal(meant)}?"
            return Flaw(sentences, "", meant, (literal(word), literal(meant)))
    return Flaw(sentences)


def respelled(job: ClassAd, wrong: str, right: str) -> Attributes:
    """The job's Requirements, and what those refer to, where a word changes."""

    def replace(word: re.Match[str]) -> str:
        return right if word[0].lower() == wrong.lower() else word[0]

    names = spelled_references(job, ["Requirements"])[0].values()
    texts = {name: text for name in names if (text := job.text(name))}
    changed = {name: _STRING_OR_NAME.sub(replace, text) for name, text in texts.items()}
    return {name: text for name, text in changed.items() if text != texts[name]}


def without(job: ClassAd, clause: str) -> Attributes:
    kept = [
        each for each in clauses(load(job.text("Requirements") or "true")) if str(each) != clause
    ]
    return {"Requirements": " && ".join(f"({each})" for each in kept) or "true"}


def job_values(clause: str, slot: ClassAd, job: ClassAd) -> Iterator[str]:
    """What a machine's clause sees of the job."""
    for name in list(spelled_references(slot, [clause])[1].values())[:_MOST_NAMES]:
        if name in job:
            yield f"The job has {name} = {clipped(literal(job.evaluate(name, slot)))}."
        else:
            yield f"The job has no attribute named {name}."


def wanted_of_job(clause: str, slot: ClassAd, job: ClassAd) -> Attributes:
    """If a machine's clause only asks for a value of an attribute that the job lacks."""
    names = [name for name in spelled_references(slot, [clause])[1].values() if name not in job]
    if len(names) != 1 or not re.fullmatch(r"[A-Za-z_]\w*", names[0], re.ASCII):
        return {}
    match parse(clause).tree:
        case tree.Binary(_, (("==" | "=?=" | "is", tree.Literal(value)),)):
            return {names[0]: literal(value)}
    return {names[0]: "true"}


def _likely(word: str, known: Iterable[str]) -> str:
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spellings, 1, _LIKENESS)
    return spellings[close[0]] if close else ""


def _range_of(values: Sequence[object]) -> str:
    numbers = [
        each for each in values if type(each) in (int, float) and isinstance(each, int | float)
    ]
    if len(numbers) == len(values) and len(set(numbers)) > 2:
        return f"{min(numbers)} to {max(numbers)}"
    return clipped(some(sorted({literal(value) for value in values})))


def _strings(node: tree.Node) -> Iterator[str]:
    if isinstance(node, tree.Literal) and isinstance(node.value, str):
        yield node.value
    for child in tree.children(node):
        yield from _strings(child)
