"""Reads DAG files. Nodes are declared first, so other commands may name them anywhere."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ...shared.macros import Line, Location, MacroError, Source
from ...shared.macros.pasted import misleading, with_cause
from ...shared.macros.source import excerpt
from .commands import FOR_NODES, FOR_THE_DAG, Scope
from .graph import Dag, DagError, Inline, Kind, Node
from .words import Words

MAX_NODES = 1_000_000
MAX_FILES = 50_000
MAX_NESTING = 32

_KINDS = {
    "JOB": Kind.JOB,
    "NODE": Kind.JOB,
    "SUBDAG": Kind.SUBDAG,
    "FINAL": Kind.FINAL,
    "SERVICE": Kind.SERVICE,
}
_RESERVED = ("PARENT", "CHILD", "ALL_NODES")
_WITHOUT_EFFECT = ("JOBSTATE_LOG", "SAVE_POINT_FILE")
_UNSUPPORTED = ("PROVISIONER", "CONNECT", "PIN_IN", "PIN_OUT", "DATA")
_STRUCTURE = ("PARENT", "SPLICE", "INCLUDE", "SUBMIT-DESCRIPTION")


@contextmanager
def _without_collection() -> Iterator[None]:
    """Looking for garbage among objects that all stay would double the time of a large DAG."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_without_collection()
def read_dag(files: Sequence[str], *, use_dag_dir: bool = False, directory: str = "") -> Dag:
    """Several files run as one DAG, with `0.`, `1.`... before their nodes' names."""
    parser = _Parser()
    for number, file in enumerate(files):
        path = os.path.join(directory, file)
        prefix = f"{number}." if len(files) > 1 else ""
        scope = Scope(parser.dag, prefix, os.path.dirname(path) if use_dag_dir else directory)
        _ScopeReader(parser, scope, is_splice=False).read(path)
    parser.dag.refuse_cycles()
    if not parser.dag.nodes:
        parser.dag.warnings.append(f"{files[0]}: the DAG has no nodes")
    return parser.dag


def apply_rescue(dag: Dag, path: str) -> None:
    """A line about a node that the DAG no longer has is only warned of."""
    scope = Scope(dag, "", "")
    for line in Source.from_file(path):
        try:
            words = Words(line.text)
            if words.command not in ("DONE", "RETRY"):
                raise DagError("a rescue file holds only DONE and RETRY lines")
            name = Words(line.text)
            if (wanted := name.take("a node's name")) in dag.nodes:
                FOR_NODES[words.command](scope, words)
                words.end()
            elif not wanted.startswith("_condor_join_node"):  # HTCondor's junctions
                dag.warnings.append(f"{line.location}: the DAG has no node {excerpt(wanted)}")
        except MacroError as error:
            raise error.at(line.location) from None


def refuse_recursion(subdag: Node, enclosing: Sequence[str]) -> None:
    """A SUBDAG node must not run a file that it is a part of, under any name."""
    path = os.path.join(subdag.directory, subdag.file)
    for outer in enclosing:
        with suppress(OSError, ValueError):  # a PRE script may yet write it
            if os.path.samefile(path, outer):
                raise DagError(
                    f"SUBDAG {subdag.name} would run {outer} inside itself, which makes a cycle"
                )


class _Parser:
    """What all the files of one DAG share."""

    def __init__(self) -> None:
        self.dag = Dag()
        self.open_files: list[str] = []
        self._files = 0

    def enter(self, path: str) -> Source:
        self._files += 1
        real = os.path.realpath(path)
        if real in self.open_files:
            raise DagError(f"{path} includes or splices itself, which makes a cycle")
        if len(self.open_files) > MAX_NESTING:
            raise DagError(f"files are nested deeper than the limit of {MAX_NESTING}")
        if self._files > MAX_FILES:
            raise DagError(f"more splices and includes than the limit of {MAX_FILES}")
        self.open_files.append(real)
        return Source.from_file(path)


class _ScopeReader:
    def __init__(self, parser: _Parser, scope: Scope, *, is_splice: bool) -> None:
        self._parser = parser
        self._dag = parser.dag
        self._scope = scope
        self._is_splice = is_splice
        self._descriptions: dict[str, Inline] = {}
        self._later: list[tuple[Words, Location]] = []

    def read(self, path: str) -> None:
        self._declare_all(path)
        for node in self._scope.nodes:
            node.inline = node.inline or self._descriptions.get(node.file)
        for words, location in self._later:
            try:
                self._configure(words, location)
                words.end()
            except MacroError as error:
                raise _placed(error, Line(words.text, location)) from None

    def _declare_all(self, path: str) -> None:
        source = self._parser.enter(path)
        for line in source:
            try:
                if line.text:
                    self._declare(line, source)
            except MacroError as error:
                raise _placed(error, line) from None
            if cause := misleading(line.text):
                self._dag.warnings.append(f"{line.location}: `{excerpt(line.text)}`: {cause}")
        self._parser.open_files.pop()

    def _declare(self, line: Line, source: Source) -> None:
        words = Words(line.text)
        if words.command in _KINDS:
            self._node(words, line.location, source)
        elif words.command == "SPLICE":
            self._splice(words, line.location)
        elif words.command == "INCLUDE":
            self._declare_all(self._scope.path(words.take("a file")))
        elif words.command == "SUBMIT-DESCRIPTION":
            name, opening = words.take("a name"), words.take("a description in braces")
            if name in self._descriptions:
                raise DagError(f"there is already a description called {excerpt(name)}")
            self._descriptions[name] = _inline(opening, words, line.location, source)
        else:
            self._later.append((words, line.location))
            return
        words.end()

    def _node(self, words: Words, location: Location, source: Source) -> None:
        kind = _KINDS[words.command]
        if kind is Kind.SUBDAG:
            words.expect("EXTERNAL")
        node = Node(self._scope.prefix + self._new_name(words), kind, location)
        file = words.take("a DAG file" if kind is Kind.SUBDAG else "a submit file")
        if file.startswith(("{", "@=")) and kind is not Kind.SUBDAG:
            node.inline = _inline(file, words, location, source)
        else:
            node.file = file
        node.directory = self._scope.directory
        while word := words and words.accept("DIR", "NOOP", "DONE"):
            if word == "DIR":
                node.directory = self._scope.path(words.take("a folder after DIR"))
            else:
                node.noop, node.done = node.noop or word == "NOOP", node.done or word == "DONE"
        if kind is Kind.SUBDAG and not (node.noop or node.done):
            refuse_recursion(node, self._parser.open_files)
        if kind is Kind.FINAL:
            self._make_final(node)
        if len(self._dag.nodes) == MAX_NODES:
            raise DagError(f"more nodes than the limit of {MAX_NODES}")
        self._dag.nodes[node.name] = node
        self._scope.nodes.append(node)

    def _make_final(self, node: Node) -> None:
        if self._is_splice:
            raise DagError("a splice cannot have a FINAL node")
        if self._dag.final:
            raise DagError(f"the DAG already has a FINAL node, {self._dag.final.name}")
        if node.done:
            raise DagError("a FINAL node always runs, and cannot be DONE")
        self._dag.final = node

    def _new_name(self, words: Words) -> str:
        name = words.take("a name")
        if name.upper() in _RESERVED:
            raise DagError(f"{name} is a keyword, and cannot be a name")
        if "+" in name or len(name.split()) != 1 or '"' in name:
            raise DagError(f"the name `{excerpt(name)}` has a +, a quote or a space")
        if earlier := self._dag.nodes.get(self._scope.prefix + name):
            raise DagError(f"there is already a node called {name} ({earlier.location})")
        if name in self._scope.splices:
            raise DagError(f"there is already a splice called {name}")
        return name

    def _splice(self, words: Words, location: Location) -> None:
        name, file = self._new_name(words), words.take("a DAG file")
        directory = self._scope.directory
        if words.accept("DIR"):
            directory = self._scope.path(words.take("a folder after DIR"))
        inner = Scope(self._dag, f"{self._scope.prefix}{name}+", directory)
        _ScopeReader(self._parser, inner, is_splice=True).read(inner.path(file))
        self._scope.splices[name] = _ends(inner, location)

    def _configure(self, words: Words, location: Location) -> None:
        command = words.command
        if command == "PARENT":
            self._join(words, location)
        elif command in FOR_NODES:
            FOR_NODES[command](self._scope, words)
        elif command in FOR_THE_DAG and not self._is_splice:
            FOR_THE_DAG[command](self._scope, words)
        elif command in FOR_THE_DAG or command in _WITHOUT_EFFECT:
            where = "in a splice" if command in FOR_THE_DAG else "in Kuntur"
            self._dag.warnings.append(f"{location}: {command} has no effect {where}")
            words.rest()
        else:
            raise _unknown_command(command)

    def _join(self, words: Words, location: Location) -> None:
        names = words.rest().split()
        middle = next((at for at, name in enumerate(names) if name.upper() == "CHILD"), 0)
        if not 0 < middle < len(names) - 1:
            raise DagError("expected PARENT node... CHILD node...")
        parents = [self._end(name, leaving=True) for name in names[:middle]]
        children = [self._end(name, leaving=False) for name in names[middle + 1 :]]
        self._dag.join(parents, children, location)

    def _end(self, name: str, *, leaving: bool) -> Node:
        if name in self._scope.splices:
            return self._scope.splices[name][leaving]
        node = self._scope.node(name)
        if not node.is_ordinary:
            raise DagError(f"the {node.kind.name} node {name} cannot have parents or children")
        return node


def _placed(error: MacroError, line: Line) -> MacroError:
    if not error.location:
        error.problem = with_cause(error.problem, line.text)
    return error.at(line.location)


def _ends(splice: Scope, location: Location) -> tuple[Node, Node]:
    """One vertex that stands for the splice's first nodes, and one for its last."""
    dag = splice.dag
    members = [*((node, node) for node in splice.nodes if node.is_ordinary)]
    members += splice.splices.values()
    first = [start for start, _ in members if not start.parents]
    last = [end for _, end in members if not end.children]
    start = first[0] if len(first) == 1 else dag.junction(location)
    end = last[0] if len(last) == 1 else dag.junction(location) if members else start
    if len(first) > 1:
        dag.join([start], first, location)
    if len(last) > 1:
        dag.join(last, [end], location)
    return start, end


def _inline(opening: str, words: Words, location: Location, source: Source) -> Inline:
    """The lines between `{` and `}`, or between `@=tag` and `@tag`."""
    if words or not (opening == "{" or opening.startswith("@=")):
        raise DagError("a description opens with { at the end of the line")
    closing = "}" if opening == "{" else f"@{opening[2:]}"
    lines: list[str] = []
    for line in source:
        if line.text.split(None, 1)[:1] == [closing]:
            words.go_on_with(line.text.removeprefix(closing))
            return Inline("\n".join(lines), location)
        # Blank lines stand in for comments, so that a mistake's line can be told.
        lines += [""] * (line.location.line - location.line - len(lines) - 1)
        lines.append(line.text)
    raise DagError(f"the description has no closing {excerpt(closing)}")


def _unknown_command(command: str) -> DagError:
    from difflib import get_close_matches

    if command == "REJECT":
        return DagError("the DAG is marked REJECT")
    if command in _UNSUPPORTED:
        return DagError(f"Kuntur does not support {command}")
    known = [*_KINDS, *_STRUCTURE, *FOR_NODES, *FOR_THE_DAG]
    likely = get_close_matches(command[:64], known, 1, 0.7)
    hint = f"; did you mean {likely[0]}?" if likely else ""
    return DagError(f"{excerpt(command)} is not a DAG command{hint}")
