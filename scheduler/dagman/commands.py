"""The commands that set something on nodes, or on the DAG as a whole."""

import os
import re
from collections.abc import Callable, Sequence

from ...shared.classad import ClassAdSyntaxError, parse
from ...shared.macros.source import excerpt
from ...shared.submit.table import macro_name
from .graph import Dag, DagError, DotFile, Kind, Node, Script, StatusFile, Variable
from .words import Words

_VARIABLE = re.compile(r'\s*(\+?[\w.]+)\s*=\s*"((?:[^"\\]++|\\.)*+)"')
_ESCAPE = re.compile(r'\\(["\\])')
_ATTRIBUTE = re.compile(r"([A-Za-z_]\w*)\s*=\s*(.+)", re.ASCII)
_STATUS_SECONDS = 60


class Scope:
    """A DAG file with all that it includes. A splice is a scope of its own."""

    def __init__(self, dag: Dag, prefix: str, directory: str) -> None:
        self.dag = dag
        self.prefix = prefix
        self.directory = directory
        self.nodes: list[Node] = []
        self.splices: dict[str, tuple[Node, Node]] = {}  # where edges enter and leave

    def node(self, name: str) -> Node:
        if found := self.dag.nodes.get(self.prefix + name):
            return found
        if name in self.splices:
            raise DagError(f"{name} is a splice, which only PARENT and CHILD can name")
        alike = (node.name for node in self.nodes if node.name.lower() == name.lower())
        hint = f"; did you mean {other}?" if (other := next(alike, "")) else ""
        raise DagError(f"unknown node {excerpt(name)}{hint}")

    def chosen(self, words: Words) -> Sequence[Node]:
        """The node that the next word names, or those that ALL_NODES stands for."""
        if words.accept("ALL_NODES"):
            return [node for node in self.nodes if node.is_ordinary]
        return [self.node(words.take("a node's name"))]

    def category(self, name: str) -> str:
        return name if name.startswith("+") else self.prefix + name

    def path(self, name: str) -> str:
        return os.path.join(self.directory, name)


def _script(scope: Scope, words: Words) -> None:
    status, seconds, file, streams = None, 0, "", ""
    while extra := words.accept("DEFER", "DEBUG"):
        if extra == "DEFER":
            status, seconds = words.integer("an exit code"), words.integer("a delay", 0)
        else:
            file, streams = words.take("a file"), words.expect("STDOUT", "STDERR", "ALL")
    kind = words.expect("PRE", "POST", "HOLD")
    nodes = scope.chosen(words)
    script = Script(
        [words.take("a program"), *words.rest().split()], status, seconds, file, streams
    )
    for node in nodes:
        setattr(node, kind.lower(), script)


def _pre_skip(scope: Scope, words: Words) -> None:
    nodes, code = scope.chosen(words), words.integer("an exit code", 1, 255)
    for node in nodes:
        node.pre_skip = code


def _retry(scope: Scope, words: Words) -> None:
    nodes, retries = scope.chosen(words), words.integer("a count", 0)
    unless = words.integer("an exit code") if words.accept("UNLESS-EXIT") else None
    for node in nodes:
        node.retries, node.unless_exit = retries, unless


def _abort(scope: Scope, words: Words) -> None:
    nodes, code = scope.chosen(words), words.integer("an exit code")
    result = words.integer("an exit code", 0, 255) if words.accept("RETURN") else None
    for node in nodes:
        if not node.is_ordinary:
            raise DagError(f"the {node.kind.name} node {node.name} cannot abort the DAG")
        node.abort_on, node.abort_return = code, result


def _priority(scope: Scope, words: Words) -> None:
    nodes, priority = scope.chosen(words), words.integer("a priority")
    for node in nodes:
        node.priority = priority


def _category(scope: Scope, words: Words) -> None:
    nodes, category = scope.chosen(words), scope.category(words.take("a category"))
    for node in nodes:
        node.category = category


def _max_jobs(scope: Scope, words: Words) -> None:
    category = scope.category(words.take("a category"))
    scope.dag.category_limits[category] = words.integer("a count", 1)


def _done(scope: Scope, words: Words) -> None:
    node = scope.node(words.take("a node's name"))
    if node.kind is Kind.FINAL:
        raise DagError(f"the FINAL node {node.name} always runs, and cannot be DONE")
    node.done = True


def _variables(scope: Scope, words: Words) -> None:
    nodes = scope.chosen(words)
    appended = {"APPEND": True, "PREPEND": False}.get(words.accept("APPEND", "PREPEND"))
    text, at, variables = words.rest(), 0, list[Variable]()
    while at < len(text) or not variables:
        match = _VARIABLE.match(text, at)
        if not match:
            rest = excerpt(text[at:].strip())
            raise DagError('VARS needs name="value"' + (f", not `{rest}`" if rest else ""))
        if match[1].lower() == "queue":
            raise DagError("a variable cannot be called queue")
        variables.append(Variable(macro_name(match[1]), _ESCAPE.sub(r"\1", match[2]), appended))
        at = match.end()
    for node in nodes:
        node.variables = (*node.variables, *variables)


def _config(scope: Scope, words: Words) -> None:
    path = scope.path(words.take("a file"))
    if os.path.abspath(scope.dag.config_file or path) != os.path.abspath(path):
        raise DagError(f"a DAG has one CONFIG file, and it is already {scope.dag.config_file}")
    scope.dag.config_file = path


def _dot(scope: Scope, words: Words) -> None:
    dot = DotFile(scope.path(words.take("a file")), update=False, overwrite=True, header="")
    while word := words.accept("UPDATE", "DONT-UPDATE", "OVERWRITE", "DONT-OVERWRITE", "INCLUDE"):
        if word == "INCLUDE":
            dot = dot._replace(header=scope.path(words.take("a file to include")))
        elif word.endswith("UPDATE"):
            dot = dot._replace(update=word == "UPDATE")
        else:
            dot = dot._replace(overwrite=word == "OVERWRITE")
    scope.dag.dot = dot


def _status_file(scope: Scope, words: Words) -> None:
    path, seconds = scope.path(words.take("a file")), _STATUS_SECONDS
    always = words.accept("ALWAYS-UPDATE")
    if words and not always:
        seconds, always = words.integer("a number of seconds", 0), words.accept("ALWAYS-UPDATE")
    scope.dag.status_file = scope.dag.status_file or StatusFile(path, seconds, bool(always))


def _job_attribute(scope: Scope, words: Words) -> None:
    match = _ATTRIBUTE.fullmatch(words.rest())
    if not match:
        raise DagError("SET_JOB_ATTR needs name = value")
    try:
        parse(match[2])
    except ClassAdSyntaxError as error:
        raise DagError(f"SET_JOB_ATTR needs a ClassAd expression: {error}") from None
    scope.dag.attributes[match[1]] = match[2]


def _environment(scope: Scope, words: Words) -> None:
    action, text = words.expect("GET", "SET"), words.rest()
    if not text:
        raise DagError(f"ENV {action} needs variables")
    if action == "GET":
        scope.dag.inherited += text.replace(",", " ").split()
    else:
        scope.dag.environment |= environment_entries(text)


def environment_entries(text: str) -> dict[str, str]:
    """`A=1;B=2`, or with another separator in front, `|A=1|B=2`."""
    separator = text[0] if re.match(r"[^\w\s=]", text) else ";"
    entries = [entry.strip().partition("=") for entry in text.split(separator) if entry.strip()]
    if not all(name and equals for name, equals, _ in entries):
        raise DagError(f"expected NAME=value{separator}NAME=value, not `{excerpt(text)}`")
    return {name.strip(): value for name, _, value in entries}


Command = Callable[[Scope, Words], None]

FOR_NODES: dict[str, Command] = {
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
FOR_THE_DAG: dict[str, Command] = {
    "CONFIG": _config,
    "DOT": _dot,
    "NODE_STATUS_FILE": _status_file,
    "SET_JOB_ATTR": _job_attribute,
    "ENV": _environment,
}
