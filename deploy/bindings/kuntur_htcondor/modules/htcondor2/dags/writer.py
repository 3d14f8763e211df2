"""Writes a DAG as a DAG file, beside a submit file for each layer."""

from collections.abc import Iterator
from pathlib import Path

from .._submit import Submit
from .dag import DAG, BaseNode, FinalNode, NodeLayer, SubDAG
from .edges import JoinFactory, JoinNode, Side
from .exceptions import DAGsException
from .formatter import NodeNameFormatter, SimpleFormatter

DEFAULT_DAG_FILE_NAME = "dagfile.dag"
CONFIG_FILE_NAME = "dagman.config"
_JOIN = "__JOIN__"


def write_dag(
    dag: DAG,
    dag_dir: str | Path,
    dag_file_name: str | Path | None = DEFAULT_DAG_FILE_NAME,
    node_name_formatter: NodeNameFormatter | None = None,
) -> Path:
    """Writes the files into `dag_dir`, from which the DAG must be run. Returns the DAG file."""
    folder = Path(dag_dir).absolute()
    path = folder / (dag_file_name or DEFAULT_DAG_FILE_NAME)
    writer = _DagWriter(dag, folder, node_name_formatter or SimpleFormatter())
    # Nothing is written until all of it is known to be right.
    text = "".join(f"{_one_line(line)}\n" for line in writer.lines())
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in writer.other_files.items():
        (folder / name).write_text(content)
    path.write_text(text)
    return path


class _DagWriter:
    """Makes the lines of a DAG file, and collects the other files that they name."""

    def __init__(self, dag: DAG, folder: Path, formatter: NodeNameFormatter) -> None:
        self._dag = dag
        self._folder = folder
        self._formatter = formatter
        self._joins = JoinFactory()
        self.other_files: dict[str, str] = {}

    def lines(self) -> Iterator[str]:
        yield from self._settings()
        for layer in self._dag.nodes:
            for index in range(len(layer)):
                yield from self._node(layer, index, self._formatter.generate(layer.name, index))
            yield from self._dependencies(layer)
        for join in self._joins.joins:
            self.other_files[f"{_JOIN}.sub"] = ""
            yield f"JOB {self._formatter.generate(_JOIN, join.id)} {_JOIN}.sub NOOP"
        if final := self._dag._final_node:
            yield from self._node(final, 0, final.name)

    def _settings(self) -> Iterator[str]:
        dag = self._dag
        if dag.dagman_config:
            self.other_files[CONFIG_FILE_NAME] = "".join(
                _one_line(f"{name} = {value}") + "\n" for name, value in dag.dagman_config.items()
            )
            yield f"CONFIG {CONFIG_FILE_NAME}"
        if dag.jobstate_log:
            yield f"JOBSTATE_LOG {_path(dag.jobstate_log)}"
        if status := dag.node_status_file:
            always = "ALWAYS-UPDATE" if status.always_update else None
            yield _words("NODE_STATUS_FILE", _path(status.path), status.update_time, always)
        if dot := dag.dot_config:
            yield _words(
                "DOT",
                _path(dot.path),
                "UPDATE" if dot.update else None,
                None if dot.overwrite else "DONT-OVERWRITE",
                _option("INCLUDE", dot.include_file and _path(dot.include_file)),
            )
        yield from (f"SET_JOB_ATTR {key} = {value}" for key, value in dag.dagman_job_attrs.items())
        yield from (f"MAXJOBS {key} {value}" for key, value in dag.max_jobs_per_category.items())

    def _node(self, layer: BaseNode, index: int, name: str) -> Iterator[str]:
        if isinstance(layer, SubDAG):
            command, file = "SUBDAG EXTERNAL", layer.dag_file
        else:
            assert isinstance(layer, NodeLayer | FinalNode)
            command = "JOB" if isinstance(layer, NodeLayer) else "FINAL"
            file = self._submit_file(layer)
        yield _words(
            command,
            name,
            _path(file),
            _option("DIR", layer.dir and _path(layer.dir)),
            "NOOP" if layer.noop.get(index) else None,
            "DONE" if layer.done.get(index) else None,
        )
        if isinstance(layer, NodeLayer) and (macros := layer.vars[index]):
            yield _words(
                "VARS", name, *(f"{key}={_quoted(value)}" for key, value in macros.items())
            )
        if layer.retries is not None:
            yield _words(
                "RETRY", name, layer.retries, _option("UNLESS-EXIT", layer.retry_unless_exit)
            )
        for when, script in (("PRE", layer.pre), ("POST", layer.post)):
            if script:
                defer = (
                    f"DEFER {script.retry_status} {script.retry_delay}" if script.retry else None
                )
                yield _words(
                    "SCRIPT", defer, when, name, _path(script.executable), *script.arguments
                )
        if layer.pre_skip_exit_code is not None:
            yield f"PRE_SKIP {name} {layer.pre_skip_exit_code}"
        if layer.priority:
            yield f"PRIORITY {name} {layer.priority}"
        if layer.category is not None:
            yield f"CATEGORY {name} {layer.category}"
        if abort := layer.abort:
            result = _option("RETURN", abort.dag_return_value)
            yield _words("ABORT-DAG-ON", name, abort.node_exit_value, result)

    def _submit_file(self, layer: NodeLayer | FinalNode) -> str | Path:
        description = layer.submit_description
        if not isinstance(description, Submit):
            return Path(description).absolute()
        name = f"{layer.name}.sub"
        if name not in self.other_files:
            self.other_files[name] = str(description)
        # DAGMan looks for a relative name in the node's own folder.
        return self._folder / name if layer.dir else name

    def _dependencies(self, parent: BaseNode) -> Iterator[str]:
        if not len(parent) and parent._parents and parent._children:
            raise DAGsException(
                f"Layer {parent.name} has no nodes, so its children would not wait for its parents."
            )
        for child, edge in parent._children.items():
            for before, after in edge.get_edges(parent, child, self._joins):
                parents, children = self._names(parent, before), self._names(child, after)
                if parents and children:
                    yield f"PARENT {parents} CHILD {children}"

    def _names(self, layer: BaseNode, side: Side) -> str:
        if isinstance(side, JoinNode):
            return self._formatter.generate(_JOIN, side.id)
        return " ".join(self._formatter.generate(layer.name, index) for index in side)


def _words(*words: object) -> str:
    return " ".join(str(word) for word in words if word is not None)


def _option(keyword: str, value: object) -> str | None:
    return None if value is None else f"{keyword} {value}"


def _quoted(value: object) -> str:
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _path(path: str | Path) -> str:
    return _quoted(path) if any(map(str.isspace, str(path))) else str(path)


def _one_line(line: str) -> str:
    """A line break in a name or a value would start a command of its own."""
    if "\n" in line or "\r" in line:
        raise DAGsException(f"A DAG file cannot hold the line break in {line!r}.")
    return line
