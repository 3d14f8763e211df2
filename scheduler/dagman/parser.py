"""Reads DAG files. Nodes are declared first, so other commands may name them anywhere."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from ...shared.macros import Location, MacroError, Source, SourceLine
from ...shared.macros.hints import likely_mistake, with_hint
from ...shared.macros.source import excerpt
from .commands import DAG_COMMANDS, NODE_COMMANDS, CommandWords, DagScope
from .graph import Dag, DagError, DagNode, InlineDescription, NodeType

MAX_NODES = 1_000_000
MAX_FILES = 50_000
MAX_NESTING = 32

_KINDS = {
    "JOB": NodeType.JOB,
    "NODE": NodeType.JOB,
    "SUBDAG": NodeType.SUBDAG,
    "FINAL": NodeType.FINAL,
    "SERVICE": NodeType.SERVICE,
}
_RESERVED = ("PARENT", "CHILD", "ALL_NODES")
_UNSUPPORTED = ("PROVISIONER", "CONNECT", "PIN_IN", "PIN_OUT", "DATA")
_OTHER_COMMANDS = (
    *("PARENT", "WEAK", "SPLICE", "INCLUDE", "SUBMIT-DESCRIPTION"),
    *("SAVE_POINT_FILE", "JOBSTATE_LOG"),
)


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would double the time that a large DAG takes to read."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_gc_paused()
def read_dag(files: Sequence[str], *, use_dag_dir: bool = False, directory: str = "") -> Dag:
    """Read a DAG. Several files are one, with `0.`, `1.`... before their nodes' names."""
    state = _ParseState()
    for number, file in enumerate(files):
        path = os.path.join(directory, file)
        prefix = f"{number}." if len(files) > 1 else ""
        scope = DagScope(state.dag, prefix, os.path.dirname(path) if use_dag_dir else directory)
        _ScopeReader(state, scope, is_splice=False).read(path)
    state.dag.refuse_cycles()
    if not state.dag.nodes:
        state.dag.warnings.append(f"{files[0]}: the DAG has no nodes")
    return state.dag


def apply_rescue(dag: Dag, path: str) -> None:
    """Apply a rescue or save file. A node that the DAG no longer has gives only a warning."""
    scope = DagScope(dag, "", "")
    for line in Source.from_file(path):
        try:
            words = CommandWords(line.text)
            if words.command not in ("DONE", "RETRY"):
                raise DagError("a rescue or save file holds only DONE and RETRY lines")
            if (wanted := CommandWords(line.text).take("a node's name")) in dag.nodes:
                NODE_COMMANDS[words.command](scope, words)
                words.end()
            elif not wanted.startswith("_condor_join_node"):  # HTCondor's join nodes
                dag.warnings.append(f"{line.location}: the DAG has no node {excerpt(wanted)}")
        except MacroError as error:
            raise error.at(line.location) from None


def refuse_recursion(subdag: DagNode, enclosing: Sequence[str]) -> None:
    """Raise DagError if a SUBDAG node would run a file that it is a part of, under any name."""
    path = os.path.join(subdag.directory, subdag.file)
    for outer in enclosing:
        with suppress(OSError, ValueError):  # a PRE script may yet write it
            if os.path.samefile(path, outer):
                raise DagError(
                    f"SUBDAG {subdag.name} would run {outer} inside itself, which makes a cycle"
                )


class _ParseState:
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
    """Reads one scope in two passes: first the nodes and splices, then the commands about them."""

    def __init__(self, state: _ParseState, scope: DagScope, *, is_splice: bool) -> None:
        self._state = state
        self._dag = state.dag
        self._scope = scope
        self._is_splice = is_splice
        self._descriptions: dict[str, InlineDescription] = {}
        self._second_pass: list[tuple[CommandWords, Location]] = []

    def read(self, path: str) -> None:
        self._declare_all(path)
        for node in self._scope.nodes:
            node.inline = node.inline or self._descriptions.get(node.file)
        for words, location in self._second_pass:
            try:
                self._configure(words, location)
                words.end()
            except MacroError as error:
                raise _with_location(error, SourceLine(words.text, location)) from None

    def _declare_all(self, path: str) -> None:
        source = self._state.enter(path)
        for line in source:
            try:
                if line.text:
                    self._declare(line, source)
            except MacroError as error:
                raise _with_location(error, line) from None
            if cause := likely_mistake(line.text):
                self._dag.warnings.append(f"{line.location}: `{excerpt(line.text)}`: {cause}")
        self._state.open_files.pop()

    def _declare(self, line: SourceLine, source: Source) -> None:
        words = CommandWords(line.text)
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
        elif words.command == "JOBSTATE_LOG":  # the first one counts, also if it is in a splice
            path = self._scope.path(words.take("a file"))
            first = self._dag.jobstate_log = self._dag.jobstate_log or path
            if path != first:
                self._dag.warnings.append(f"{line.location}: JOBSTATE_LOG is already {first}")
        else:
            self._second_pass.append((words, line.location))
            return
        words.end()

    def _node(self, words: CommandWords, location: Location, source: Source) -> None:
        kind = _KINDS[words.command]
        if kind is NodeType.SUBDAG:
            words.expect("EXTERNAL")
        node = DagNode(self._scope.prefix + self._new_name(words), kind, location)
        file = words.take("a DAG file" if kind is NodeType.SUBDAG else "a submit file")
        if file.startswith(("{", "@=")) and kind is not NodeType.SUBDAG:
            node.inline = _inline(file, words, location, source)
        else:
            node.file = file
        node.directory = self._scope.directory
        while word := words and words.accept("DIR", "NOOP", "DONE"):
            if word == "DIR":
                node.directory = self._scope.path(words.take("a folder after DIR"))
            else:
                node.noop, node.done = node.noop or word == "NOOP", node.done or word == "DONE"
        if kind is NodeType.SUBDAG and not (node.noop or node.done):
            refuse_recursion(node, self._state.open_files)
        if kind is NodeType.FINAL:
            self._make_final(node)
        if len(self._dag.nodes) == MAX_NODES:
            raise DagError(f"more nodes than the limit of {MAX_NODES}")
        self._dag.nodes[node.name] = node
        self._scope.nodes.append(node)

    def _make_final(self, node: DagNode) -> None:
        if self._is_splice:
            raise DagError("a splice cannot have a FINAL node")
        if self._dag.final:
            raise DagError(f"the DAG already has a FINAL node, {self._dag.final.name}")
        if node.done:
            raise DagError("a FINAL node always runs, and cannot be DONE")
        self._dag.final = node

    def _new_name(self, words: CommandWords) -> str:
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

    def _splice(self, words: CommandWords, location: Location) -> None:
        name, file = self._new_name(words), words.take("a DAG file")
        directory = self._scope.directory
        if words.accept("DIR"):
            directory = self._scope.path(words.take("a folder after DIR"))
        inner = DagScope(self._dag, f"{self._scope.prefix}{name}+", directory)
        _ScopeReader(self._state, inner, is_splice=True).read(inner.path(file))
        self._scope.splices[name] = _splice_ends(inner, location)

    def _configure(self, words: CommandWords, location: Location) -> None:
        command = words.command
        if command in ("PARENT", "WEAK"):
            self._add_edges(words, location)
        elif command == "SAVE_POINT_FILE":
            self._save_point(words, location)
        elif command in NODE_COMMANDS:
            NODE_COMMANDS[command](self._scope, words)
        elif command in DAG_COMMANDS and not self._is_splice:
            DAG_COMMANDS[command](self._scope, words)
        elif command in DAG_COMMANDS:
            self._dag.warnings.append(f"{location}: {command} has no effect in a splice")
            words.rest()
        else:
            raise _unknown_command(command)

    def _save_point(self, words: CommandWords, location: Location) -> None:
        if words.accept("ALL_NODES"):
            raise DagError("SAVE_POINT_FILE takes one node, and not ALL_NODES")
        node = self._scope.node(words.take("a node's name"))
        default = f"{node.name.replace('/', '_')}-{os.path.basename(location.file)}.save"
        file = words.take("a file") if words else default
        node.save_file = self._scope.path(file) if os.path.dirname(file) else file

    def _add_edges(self, words: CommandWords, location: Location) -> None:
        if weak := words.command == "WEAK":
            words.expect("PARENT")
        names = words.rest().split()
        middle = next((at for at, name in enumerate(names) if name.upper() == "CHILD"), 0)
        if not 0 < middle < len(names) - 1:
            raise DagError("expected PARENT node... CHILD node...")
        parents = [self._edge_end(name, is_parent=True) for name in names[:middle]]
        children = [self._edge_end(name, is_parent=False) for name in names[middle + 1 :]]
        self._dag.add_edges(parents, children, location, weak=weak)

    def _edge_end(self, name: str, *, is_parent: bool) -> DagNode:
        if name in self._scope.splices:
            return self._scope.splices[name][is_parent]
        node = self._scope.node(name)
        if not node.is_ordinary:
            raise DagError(f"the {node.kind.name} node {name} cannot have parents or children")
        return node


def _with_location(error: MacroError, line: SourceLine) -> MacroError:
    if not error.location:
        error.problem = with_hint(error.problem, line.text)
    return error.at(line.location)


def _splice_ends(splice: DagScope, location: Location) -> tuple[DagNode, DagNode]:
    """One vertex that stands for the splice's first nodes, and one for its last."""
    dag = splice.dag
    members = [(node, node) for node in splice.nodes if node.is_ordinary]
    members += splice.splices.values()
    first = [start for start, _ in members if not start.parents]
    last = [end for _, end in members if not end.children]
    start = first[0] if len(first) == 1 else dag.add_join_node(location)
    end = last[0] if len(last) == 1 else dag.add_join_node(location) if members else start
    if len(first) > 1:
        dag.add_edges([start], first, location)
    if len(last) > 1:
        dag.add_edges(last, [end], location)
    return start, end


def _inline(
    opening: str, words: CommandWords, location: Location, source: Source
) -> InlineDescription:
    """The lines between `{` and `}`, or between `@=tag` and `@tag`."""
    if words or not (opening == "{" or opening.startswith("@=")):
        raise DagError("a description opens with { at the end of the line")
    closing = "}" if opening == "{" else f"@{opening[2:]}"
    lines: list[str] = []
    for line in source:
        if line.text.split(None, 1)[:1] == [closing]:
            words.continue_with(line.text.removeprefix(closing))
            return InlineDescription("\n".join(lines), location)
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
    known = [*_KINDS, *_OTHER_COMMANDS, *NODE_COMMANDS, *DAG_COMMANDS]
    likely = get_close_matches(command[:64], known, 1, 0.7)
    hint = f"; did you mean {likely[0]}?" if likely else ""
    return DagError(f"{excerpt(command)} is not a DAG command{hint}")
