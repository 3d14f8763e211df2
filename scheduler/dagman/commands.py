"""The DAG file commands that set something on nodes, such as RETRY, or on the DAG, such as DOT."""

import os
import re
from collections.abc import Callable, Sequence

from ...shared.classad import ClassAdSyntaxError, parse
from ...shared.durations import EXAMPLES, DurationError, parse_whole_duration
from ...shared.macros.source import excerpt
from ...shared.submit.macro_table import macro_name
from .graph import Dag, DagError, DagNode, DotFile, NodeScript, NodeType, NodeVariable, StatusFile

_WORD = re.compile(r'\s*(?:"([^"]+)"(?!\S)|(\S+))')
_INTEGER = re.compile(r"[-+]?[0-9]{1,10}")
_MAX_INTEGER = 2**31 - 1
_VARIABLE = re.compile(r'\s*(\+?[\w.]+)\s*=\s*"((?:[^"\\]++|\\.)*+)"')
_ESCAPE = re.compile(r'\\(["\\])')
_ATTRIBUTE = re.compile(r"([A-Za-z_]\w*)\s*=\s*(.+)", re.ASCII)
_STATUS_SECONDS = 60


class CommandWords:
    """One line of a DAG file, read word by word. Keywords have any letter case.

    A word in double quotes may hold spaces.
    """

    __slots__ = ("_at", "command", "text")

    def __init__(self, text: str) -> None:
        self.text = text
        self._at = 0
        self.command = self.take("a command").upper()

    def __bool__(self) -> bool:
        return self._at < len(self.text)

    def take(self, what: str) -> str:
        match = _WORD.match(self.text, self._at)
        if not match:
            raise DagError(f"{self.command} needs {what}")
        self._at = match.end()
        return match[1] or match[2]

    def accept(self, *keywords: str) -> str:
        """Take the next word if it is one of these, and say which."""
        match = _WORD.match(self.text, self._at)
        if match and (word := (match[2] or "").upper()) in keywords:
            self._at = match.end()
            return word
        return ""

    def expect(self, *keywords: str) -> str:
        if word := self.accept(*keywords):
            return word
        wanted = " or ".join(keywords)
        raise DagError(f"{self.command} needs {wanted}, not `{excerpt(self.take(wanted))}`")

    def integer(self, what: str, low: int = -_MAX_INTEGER, high: int = _MAX_INTEGER) -> int:
        return self._number(self.take(what), what, "a whole number", low, high)

    def seconds(self, what: str) -> int:
        word = self.take(what)
        try:
            seconds = parse_whole_duration(word)
        except DurationError as error:
            raise DagError(f"{self.command} needs {what}: {error}") from None
        word = word if seconds is None else str(seconds)
        return self._number(word, what, f"such as {EXAMPLES}", 0, _MAX_INTEGER)

    def _number(self, word: str, what: str, form: str, low: int, high: int) -> int:
        if not _INTEGER.fullmatch(word):
            raise DagError(f"{self.command} needs {what}, {form}, not `{excerpt(word)}`")
        if not low <= int(word) <= high:
            raise DagError(f"{self.command} needs {what} from {low} to {high}, not {word}")
        return int(word)

    def rest(self) -> str:
        text, self._at = self.text[self._at :].strip(), len(self.text)
        return text

    def continue_with(self, text: str) -> None:
        """Read on after a block of lines."""
        self.text, self._at = text.strip(), 0

    def end(self) -> None:
        if extra := self.rest():
            raise DagError(f"{self.command} does not take `{excerpt(extra)}`")


class DagScope:
    """The names that one DAG file and its includes declare. A splice has a scope of its own."""

    def __init__(self, dag: Dag, prefix: str, directory: str) -> None:
        self.dag = dag
        self.prefix = prefix
        self.directory = directory
        self.nodes: list[DagNode] = []
        self.splices: dict[str, tuple[DagNode, DagNode]] = {}  # where edges enter and leave

    def node(self, name: str) -> DagNode:
        if found := self.dag.nodes.get(self.prefix + name):
            return found
        if name in self.splices:
            raise DagError(f"{name} is a splice, which only PARENT and CHILD can name")
        alike = (node.name for node in self.nodes if node.name.lower() == name.lower())
        hint = f"; did you mean {other}?" if (other := next(alike, "")) else ""
        raise DagError(f"unknown node {excerpt(name)}{hint}")

    def chosen(self, words: CommandWords) -> Sequence[DagNode]:
        """The node that the next word names, or those that ALL_NODES stands for."""
        if words.accept("ALL_NODES"):
            return [node for node in self.nodes if node.is_ordinary]
        return [self.node(words.take("a node's name"))]

    def category(self, name: str) -> str:
        return name if name.startswith("+") else self.prefix + name

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)


def _script(scope: DagScope, words: CommandWords) -> None:
    status, seconds, file, streams = None, 0, "", ""
    while extra := words.accept("DEFER", "DEBUG"):
        if extra == "DEFER":
            status, seconds = words.integer("an exit code"), words.seconds("a delay")
        else:
            file, streams = words.take("a file"), words.expect("STDOUT", "STDERR", "ALL")
    kind = words.expect("PRE", "POST", "HOLD")
    nodes = scope.chosen(words)
    script = NodeScript(
        [words.take("a program"), *words.rest().split()], status, seconds, file, streams
    )
    for node in nodes:
        setattr(node, kind.lower(), script)


def _pre_skip(scope: DagScope, words: CommandWords) -> None:
    nodes, code = scope.chosen(words), words.integer("an exit code", 1, 255)
    for node in nodes:
        node.pre_skip = code


def _retry(scope: DagScope, words: CommandWords) -> None:
    nodes, retries = scope.chosen(words), words.integer("a count", 0)
    unless = words.integer("an exit code") if words.accept("UNLESS-EXIT") else None
    for node in nodes:
        node.retries, node.unless_exit = retries, unless


def _abort(scope: DagScope, words: CommandWords) -> None:
    nodes, code = scope.chosen(words), words.integer("an exit code")
    result = words.integer("an exit code", 0, 255) if words.accept("RETURN") else None
    for node in nodes:
        if not node.is_ordinary:
            raise DagError(f"the {node.kind.name} node {node.name} cannot abort the DAG")
        node.abort_on, node.abort_return = code, result


def _priority(scope: DagScope, words: CommandWords) -> None:
    nodes, priority = scope.chosen(words), words.integer("a priority")
    for node in nodes:
        node.priority = priority


def _category(scope: DagScope, words: CommandWords) -> None:
    nodes, category = scope.chosen(words), scope.category(words.take("a category"))
    for node in nodes:
        node.category = category


def _max_jobs(scope: DagScope, words: CommandWords) -> None:
    category = scope.category(words.take("a category"))
    scope.dag.category_limits[category] = words.integer("a count", 1)


def _done(scope: DagScope, words: CommandWords) -> None:
    node = scope.node(words.take("a node's name"))
    if node.kind is NodeType.FINAL:
        raise DagError(f"the FINAL node {node.name} always runs, and cannot be DONE")
    node.done = True


def _variables(scope: DagScope, words: CommandWords) -> None:
    nodes = scope.chosen(words)
    appended = {"APPEND": True, "PREPEND": False}.get(words.accept("APPEND", "PREPEND"))
    text, at, variables = words.rest(), 0, list[NodeVariable]()
    while at < len(text) or not variables:
        match = _VARIABLE.match(text, at)
        if not match:
            rest = excerpt(text[at:].strip())
            raise DagError('VARS needs name="value"' + (f", not `{rest}`" if rest else ""))
        if match[1].lower() == "queue":
            raise DagError("a variable cannot be called queue")
        variables.append(NodeVariable(macro_name(match[1]), _ESCAPE.sub(r"\1", match[2]), appended))
        at = match.end()
    for node in nodes:
        node.variables = (*node.variables, *variables)


def _config(scope: DagScope, words: CommandWords) -> None:
    path = scope.path(words.take("a file"))
    if os.path.abspath(scope.dag.config_file or path) != os.path.abspath(path):
        raise DagError(f"a DAG has one CONFIG file, and it is already {scope.dag.config_file}")
    scope.dag.config_file = path


def _dot(scope: DagScope, words: CommandWords) -> None:
    dot = DotFile(scope.path(words.take("a file")), update=False, overwrite=True, header="")
    while word := words.accept("UPDATE", "DONT-UPDATE", "OVERWRITE", "DONT-OVERWRITE", "INCLUDE"):
        if word == "INCLUDE":
            dot = dot._replace(header=scope.path(words.take("a file to include")))
        elif word.endswith("UPDATE"):
            dot = dot._replace(update=word == "UPDATE")
        else:
            dot = dot._replace(overwrite=word == "OVERWRITE")
    scope.dag.dot = dot


def _status_file(scope: DagScope, words: CommandWords) -> None:
    path, seconds = scope.path(words.take("a file")), _STATUS_SECONDS
    always = words.accept("ALWAYS-UPDATE")
    if words and not always:
        seconds, always = words.seconds("a number of seconds"), words.accept("ALWAYS-UPDATE")
    scope.dag.status_file = scope.dag.status_file or StatusFile(path, seconds, bool(always))


def _job_attribute(scope: DagScope, words: CommandWords) -> None:
    match = _ATTRIBUTE.fullmatch(words.rest())
    if not match:
        raise DagError("SET_JOB_ATTR needs name = value")
    try:
        parse(match[2])
    except ClassAdSyntaxError as error:
        raise DagError(f"SET_JOB_ATTR needs a ClassAd expression: {error}") from None
    scope.dag.attributes[match[1]] = match[2]


def _environment(scope: DagScope, words: CommandWords) -> None:
    action, text = words.expect("GET", "SET"), words.rest()
    if not text:
        raise DagError(f"ENV {action} needs variables")
    if action == "GET":
        scope.dag.inherited += text.replace(",", " ").split()
    else:
        scope.dag.environment |= environment_entries(text)


def environment_entries(text: str) -> dict[str, str]:
    """Parse `A=1;B=2`, or with another separator in front, `|A=1|B=2`."""
    separator = text[0] if re.match(r"[^\w\s=]", text) else ";"
    entries = [entry.strip().partition("=") for entry in text.split(separator) if entry.strip()]
    if not all(name and equals for name, equals, _ in entries):
        raise DagError(f"expected NAME=value{separator}NAME=value, not `{excerpt(text)}`")
    return {name.strip(): value for name, _, value in entries}


Command = Callable[[DagScope, CommandWords], None]

NODE_COMMANDS: dict[str, Command] = {
    "SCRIPT": _script,
    "PRE_SKIP": _pre_skip,
    "RETRY": _retry,
    "ABORT-DAG-ON": _abort,
    "PRIORITY": _priority,
    "CATEGORY": _category,
    "MAXJOBS": _max_jobs,
    "DONE": _done,
    "VARS": _variables,
}
DAG_COMMANDS: dict[str, Command] = {
    "CONFIG": _config,
    "DOT": _dot,
    "NODE_STATUS_FILE": _status_file,
    "SET_JOB_ATTR": _job_attribute,
    "ENV": _environment,
}
