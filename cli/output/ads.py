"""The columns that users ask for with -autoformat and -format."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from ...shared.classad import ClassAd
from ...shared.errors import KunturError
from ..options import Use
from ..selecting import expression, job_id
from .printf import Format, Term

_MODIFIERS = "jlhVro,tng"
_REAL_WIDTH = 21  # under headings, HTCondor leaves room for every digit of a real


class _Field(NamedTuple):
    heading: str
    show: Callable[[ClassAd], str]
    term: Term | None = None


class CustomColumns:
    def __init__(self, requests: Sequence[Use], of_jobs: bool) -> None:
        self.projection: list[str] = []
        self._fields: list[_Field] = []
        self._headed = any("h" in request.modifiers for request in requests)
        self._start = self._between = self._end = ""
        for request in requests:
            if request.name == "-format":
                template, typed = request.values
                self._fields.append(_Field("", Format(template, self._term(typed))))
            else:
                self._add_automatic(request, of_jobs)

    def texts(self, ads: Iterable[ClassAd]) -> Iterator[str]:
        if self._headed:
            return self._under_headings(list(ads))
        return (self._join([field.show(ad) for field in self._fields]) for ad in ads)

    def _term(self, typed: str) -> Term:
        self.projection.append(expression(typed, "output"))
        return Term(self.projection[-1])

    def _add_automatic(self, request: Use, of_jobs: bool) -> None:
        letters = request.modifiers
        if unknown := letters.strip(_MODIFIERS):
            raise KunturError(f"Error: -af takes the modifiers {_MODIFIERS}, not {unknown[0]}")
        self._set_separators(letters)
        labelled = "l" in letters and not self._headed
        if "j" in letters and of_jobs:
            self.projection += ["ClusterId", "ProcId"]
            pattern = "{:4}.{:<3}" if self._headed else "ID = " * labelled + "{}.{}"
            self._fields.append(_Field(" ID", lambda job: pattern.format(*job_id(job))))
        for typed in request.values:
            term = self._term(typed)
            raw = "r" in letters or "o" in letters
            show = term.raw if raw else term.quoted if "V" in letters else term.plain
            self._fields.append(_Field(typed, _labelled(typed, show) if labelled else show, term))

    def _set_separators(self, letters: str) -> None:
        before = after = ""
        for letter in f" {letters}":  # of two that disagree, the later one wins
            before = {" ": " ", "t": "\t", "g": ""}.get(letter, before)
            after = {",": ",", "n": "\n"}.get(letter, after)
        self._start, self._between, self._end = "\n" * ("g" in letters), after + before, "\n"

    def _under_headings(self, ads: list[ClassAd]) -> Iterator[str]:
        rows = [[field.heading for field in self._fields]]
        rows += ([field.show(ad) for field in self._fields] for ad in ads)
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        for index, field in enumerate(self._fields):
            if ads and field.term and isinstance(field.term.value(ads[0]), float):
                widths[index] = max(widths[index], _REAL_WIDTH)
        for row in rows:
            yield self._join(map(str.ljust, row, widths))

    def _join(self, cells: Iterable[str]) -> str:
        return self._start + self._between.join(cells) + self._end


def _labelled(label: str, show: Callable[[ClassAd], str]) -> Callable[[ClassAd], str]:
    return lambda ad: f"{label} = {show(ad)}"
