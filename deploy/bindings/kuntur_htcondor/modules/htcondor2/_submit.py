"""`Submit`: a submit description that a program can read and change."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, Self

from classad2 import ClassAd

from kuntur.shared.config import Config
from kuntur.shared.job.submission import Cluster
from kuntur.shared.macros import Location, Source, SourceLine, masking
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build
from kuntur.shared.submit.description import Item, macro_text
from kuntur.shared.submit.macro_table import SubmitTable, macro_name
from kuntur.shared.submit.queue_statement import read_queue
from kuntur.shared.submit.reader import MAX_ITEMS
from kuntur.shared.submit.templates import TemplateReader

from ._dag_options import dag_submit_text, describe_dag_options
from ._enums import SubmitMethod
from ._errors import HTCondorTypeError, HTCondorValueError, htcondor_errors, refuse
from ._param import param

# What follows the count in a queue statement that has items: any variables, and the keyword.
_ITEMS = re.compile(r"(?i)(?<![^\s,])(?:[a-z_+][\w.]*[\s,]+)*?(?:in|from|matching)(?=[\s(\[])")
_METHOD = "MY.JobSubmitMethod"


class _TextReader(TemplateReader):
    """Runs a description's text, and keeps its queue statement for later."""

    def __init__(self, table: SubmitTable) -> None:
        super().__init__(table)
        self.queue: str | None = None

    def assign(self, name: str, value: str, location: Location) -> None:
        if self.queue is None:
            self.table.define(name, value, location)
        else:
            self.warnings.append(f"{location}: {name} comes after `queue`, so it has no effect")

    def statement(self, line: SourceLine, source: Source) -> None:
        if line.keyword != "queue":
            return super().statement(line, source)
        if self.queue is not None:
            raise SubmitError("a Submit has one queue statement; make another Submit for this one")
        lines = [line.rest]
        if re.search(r"(?<!\$)\(", line.rest) and not line.rest.endswith(")"):
            for item in source:
                lines.append(item.text)
                if item.text.startswith(")"):
                    break
        self.queue = "\n".join(lines)
        return None


class Submit(MutableMapping[str, str]):
    """Submit keys and macros, whose names ignore case, and one queue statement."""

    _ad_type: ClassVar[type[ClassAd]] = ClassAd

    def __init__(
        self, input: str | Mapping[str, Any] | None = None, queue: str | None = None, **keys: Any
    ) -> None:
        self._keys: dict[str, tuple[str, str]] = {}  # each spelling and value, by lower-case name
        self._queue = ""  # what follows `queue`, with the lines of an item list
        self._method = int(SubmitMethod.PythonBindings)
        if isinstance(input, str):
            self._read(input)
        elif isinstance(input, Mapping):
            self.update(input)
            if isinstance(input, Submit):
                self._queue = input._queue
        elif input is not None:
            raise HTCondorTypeError(f"A Submit is made from text or a mapping, not {input!r}.")
        self.update(keys)
        if queue is not None:
            self.setQArgs(queue)

    def _read(self, text: str) -> None:
        reader = _TextReader(SubmitTable(param.load(), os.environ, "."))
        with htcondor_errors():
            reader.read(Source(text, "<text>"))
        for warning in reader.warnings:
            warnings.warn(warning, stacklevel=3)
        self.update({macro.name: macro.value for macro in reader.table})
        self._queue = reader.queue or ""

    @classmethod
    def from_dag(
        cls, filename: str | os.PathLike[str], options: Mapping[str, Any] | None = None
    ) -> Self:
        """Checks a DAG, and describes the job that runs it. See `from_dag_options`."""
        with htcondor_errors():
            return cls(dag_submit_text(os.fspath(filename), options or {}))

    @staticmethod
    def from_dag_options() -> None:
        print(describe_dag_options())

    def __getitem__(self, name: str) -> str:
        if not isinstance(name, str) or (found := self._keys.get(_key(name))) is None:
            raise KeyError(name)
        return found[1]

    def __setitem__(self, name: str, value: object) -> None:
        if name.lower() == "queue":
            raise HTCondorValueError("`queue` is no key. Use setQArgs, or the count of a submit.")
        with htcondor_errors():
            self._keys[_key(name)] = macro_name(name), macro_text(value)

    def __delitem__(self, name: str) -> None:
        del self._keys[_key(name)]

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, _ in list(self._keys.values())])

    def __len__(self) -> int:
        return len(self._keys)

    def __str__(self) -> str:
        return f"{self._lines()}{f'queue {self._queue}'.rstrip()}\n"

    def __repr__(self) -> str:
        return f"Submit({self})"

    def __copy__(self) -> Self:
        copy = type(self)(self)
        copy._method = self._method
        return copy

    def _lines(self) -> str:
        return "".join(_line(name, value) for name, value in list(self._keys.values()))

    def expand(self, attr: str) -> str:
        """The key's value, with its macros expanded as for the first job."""
        with htcondor_errors():
            return self._table(param.load()).expand(self[attr])

    def getQArgs(self) -> str:
        """What follows `queue` on its line."""
        return self._queue.partition("\n")[0]

    def setQArgs(self, args: str) -> None:
        self._queue = _without_keyword(args)

    def itemdata(self, qargs: str | None = None) -> Iterator[dict[str, str]] | None:
        """The macros that each item of the queue statement, or of `qargs`, sets.

        It is None for a statement that has only a count, so `Schedd.submit` can be given it too.
        """
        first, _, rest = (_without_keyword(qargs) if qargs else self._queue).partition("\n")
        with htcondor_errors():
            table, source = self._table(param.load()), Source(rest, "<text>")
            queue = read_queue(table.expand(first), source, table, Location("queue"), MAX_ITEMS)
        if not queue.variables:
            return None
        return iter(
            [
                {name: masking.unmask(row.get(name.lower(), "")) for name in queue.variables}
                for _, row in queue.rows
            ]
        )

    def getSubmitMethod(self) -> int:
        return self._method

    def setSubmitMethod(self, method_value: int = -1, allow_reserved_values: bool = False) -> None:
        """Sets the jobs' `JobSubmitMethod`. A negative value leaves it out."""
        if 0 <= method_value < SubmitMethod.UserSet and not allow_reserved_values:
            raise HTCondorValueError(f"Submit methods below {SubmitMethod.UserSet:d} are reserved.")
        self._method = int(method_value)

    def issue_credentials(self) -> None:
        """Does nothing for a job that needs no credentials, and refuses one that does."""
        if self.get("use_oauth_services"):
            refuse("a store of OAuth tokens", "Name a token's file with scitokens_file.")

    def jobs(
        self,
        count: int = 0,
        itemdata: Iterable[Item] | None = None,
        clusterid: int = 1,
        procid: int = 0,
        qdate: int = 0,
        owner: str = "",
    ) -> Iterator[ClassAd]:
        """The ads that a submit would queue. It needs no pool."""
        if procid or qdate or owner:
            refuse("procid, qdate or owner for Submit.jobs", "The schedd sets those.")
        with htcondor_errors():
            description, options = self._description(count, itemdata), SubmitOptions(dry_run=True)
            clusters = build(description, param.load(), lambda: clusterid, options)
        return (ad for cluster in clusters for ad in self._job_ads(cluster))

    procs = jobs

    def _job_ads(self, cluster: Cluster) -> Iterator[ClassAd]:
        for proc, job in enumerate(cluster.jobs):
            ids = {"ClusterId": str(cluster.id), "ProcId": str(proc)}
            yield self._ad_type._of({**cluster.ad, **job, **ids})

    def _table(self, config: Config) -> SubmitTable:
        table = SubmitTable(config, os.environ, ".")
        for name, value in list(self._keys.values()):
            table.define(name, value)
        return table

    def _description(
        self, count: int, itemdata: Iterable[Item] | None, queue: str | None = None
    ) -> Description:
        """A `count` replaces that of the queue statement, and `itemdata` replaces all of it."""
        own = self._queue if itemdata is None else ""
        statement = own if queue is None else _without_keyword(queue)
        start = found.start() if (found := _ITEMS.search(statement)) else len(statement)
        steps = f"{count:d}" if count else statement[:start]
        items = statement[start:] if itemdata is None else ""
        macros = list(self._keys.values())
        if self._method >= 0:
            macros.insert(0, (_METHOD, str(self._method)))
        return Description(f"queue {steps} {items}", macros=macros, items=itemdata)


def _key(name: str) -> str:
    return re.sub(r"^\+", "my.", name.lower())


def _without_keyword(statement: str) -> str:
    return re.sub(r"(?i)^queue\b", "", statement.strip()).strip()


def _line(name: str, value: str) -> str:
    """A value of several lines is written as a block, so that none of them becomes a command."""
    if "\n" not in value and "\r" not in value:
        return f"{name} = {value}\n"
    tag = "end"
    while f"@{tag}" in value:
        tag += "_"
    return f"{name} @={tag}\n{value}\n@{tag}\n"
