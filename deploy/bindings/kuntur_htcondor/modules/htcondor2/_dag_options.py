"""The options of `Submit.from_dag`, as those of `condor_submit_dag`."""

import re
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kuntur.scheduler.dagman.options import DagOptions
from kuntur.scheduler.dagman.submit_file import SubmitFileOptions, prepare_dag

from ._errors import HTCondorValueError


def _flag(value: object) -> bool:
    if (word := str(value).lower()) not in ("true", "false", "1", "0"):
        raise ValueError("it is true or false")
    return word in ("true", "1")


def _texts(value: object) -> list[str]:
    return [str(each) for each in value] if isinstance(value, list | tuple) else [str(value)]


# Each option's names in the bindings, the field that it sets, and how its value is read.
_OPTIONS: list[tuple[str, str, Callable[[Any], object]]] = [
    ("MaxJobs", "maxjobs", int),
    ("MaxIdle", "maxidle", int),
    ("MaxPre", "maxpre", int),
    ("MaxPost", "maxpost", int),
    ("MaxHold", "maxhold", int),
    ("Priority", "priority", int),
    ("Force", "force", _flag),
    ("UpdateSubmit", "update", _flag),
    ("AutoRescue", "autorescue", lambda value: int(_flag(value))),
    ("DoRescueFrom", "dorescuefrom", int),
    ("SaveFile load_save", "load_save", str),
    ("UseDagDir", "usedagdir", _flag),
    ("BatchName", "batch_name", str),
    ("ConfigFile config", "config", str),
    ("OutfileDir", "outfile_dir", str),
    ("DagmanPath dagman", "dagman", str),
    ("PostRun AlwaysRunPost", "alwaysrunpost", _flag),
    ("DontAlwaysRunPost", "dontalwaysrunpost", _flag),
    ("Notification", "notification", str),
    ("SuppressNotification", "suppress_notification", _flag),
    ("DontSuppressNotification", "dont_suppress_notification", _flag),
    ("ImportEnv", "import_env", _flag),
    ("GetFromEnv include_env", "include_env", _texts),
    ("AddToEnv insert_env", "insert_env", _texts),
    ("AppendFile insert_sub_file", "insert_file", str),
    ("AppendLines append", "append", _texts),
]
_WITHOUT_EFFECT = "AllowVersionMismatch DebugLevel debug verbose DoRecovery SubmitMethod do_recurse"
# Setting one of these to false must also overrule the pool's setting.
_OPPOSITES = {
    "alwaysrunpost": "dontalwaysrunpost",
    "suppress_notification": "dont_suppress_notification",
}


def _plain(name: str) -> str:
    return re.sub(r"[-_]", "", name).lower()


_BY_NAME = {
    _plain(name): (field, read) for names, field, read in _OPTIONS for name in names.split()
}


def describe_dag_options() -> str:
    return "\n".join(" or ".join(names.split()) for names, _, _ in _OPTIONS)


def dag_submit_text(filename: str, options: Mapping[str, Any]) -> str:
    """Checks the DAG, writes its `.condor.sub` file, and returns the text of that."""
    fields: dict[str, Any] = {}
    for name, value in options.items():
        if _plain(name) in map(_plain, _WITHOUT_EFFECT.split()):
            warnings.warn(f"The DAG option {name} has no effect in Kuntur.", stacklevel=3)
            continue
        if _plain(name) not in _BY_NAME:
            raise KeyError(f"Kuntur has no DAG option {name}; Submit.from_dag_options lists them.")
        field, read = _BY_NAME[_plain(name)]
        try:
            fields[field] = read(value)
        except ValueError as error:
            raise HTCondorValueError(
                f"The DAG option {name} cannot be {value!r}: {error}"
            ) from None
        if field in _OPPOSITES and not fields[field]:
            fields[_OPPOSITES[field]] = True
    extras = {name: fields.pop(name) for name in SubmitFileOptions._fields if name in fields}
    dag, files, _ = prepare_dag(DagOptions([filename], **fields), SubmitFileOptions(**extras))
    for warning in dag.warnings:
        warnings.warn(warning, stacklevel=3)
    return Path(files.submit).read_text(errors="surrogateescape")
