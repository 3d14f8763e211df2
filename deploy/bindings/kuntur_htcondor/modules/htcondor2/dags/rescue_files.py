"""Reads a DAG's rescue file, so that a DAG which is built again skips what was done."""

import re
from pathlib import Path

from .dag import DAG
from .exceptions import CannotInvertFormat, NoRescueFileFound
from .formatter import NodeNameFormatter, SimpleFormatter
from .writer import DEFAULT_DAG_FILE_NAME


def find_rescue_file(dag_dir: str | Path, dag_file_name: str = DEFAULT_DAG_FILE_NAME) -> Path:
    """The newest rescue file of that DAG file."""
    pattern = re.compile(rf"{re.escape(dag_file_name)}\.rescue[0-9]{{3}}")
    found = [path for path in Path(dag_dir).glob("*") if pattern.fullmatch(path.name)]
    if not found:
        raise NoRescueFileFound(f"{dag_file_name} has no rescue file in {dag_dir}.")
    return max(found)


def rescue(dag: DAG, rescue_file: str | Path, formatter: NodeNameFormatter | None = None) -> None:
    """Marks as done the nodes that the file lists, and no others."""
    formatter = formatter or SimpleFormatter()
    done: dict[str, dict[int, bool]] = {}
    for number, line in enumerate(Path(rescue_file).read_text("utf-8-sig").splitlines(), 1):
        match line.split():
            case [command, name] if command.upper() == "DONE":
                try:
                    layer_name, index = formatter.parse(name)
                except ValueError:
                    raise CannotInvertFormat(
                        f"{rescue_file}, line {number}: {name} does not fit the formatter."
                    ) from None
                done.setdefault(layer_name, {})[index] = True
    for layer in dag.nodes:
        layer.done = done.get(layer.name, {})
