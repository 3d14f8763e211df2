"""`AdTable`: many ads kept by column, so that those which are alike share one evaluation."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, compress, filterfalse, repeat
from typing import Self, TypeVar

from .ad import ClassAd
from .analysis import PREDEFINED, functions_in, references
from .values import Attributes

Result = TypeVar("Result")

# By an attribute's name, a line for each ad: a short literal, or nothing if the ad lacks it.
Columns = dict[str, str]

_NUMBER = r"-?[0-9]{1,32}(\.[0-9]{1,32})?([eE][-+]?[0-9]{1,3})?"
_LITERAL = re.compile(rf'"[ !#-\[\]-~]{{0,256}}"|{_NUMBER}|true|false|undefined|')
_WHOLE_ADS = PREDEFINED - {"currenttime"}


def names_read(expressions: Collection[str]) -> set[str] | None:
    """The lower-case names that decide the expressions' values in an ad of literals.

    None if like ads may give other values, as a name is made up or a number is drawn.
    """
    names = set().union(*references(ClassAd(), expressions))
    called = set().union(*map(functions_in, expressions))
    return names if _WHOLE_ADS.isdisjoint(names) and not called & {"eval", "random"} else None


class AdTable:
    """Some attributes of many ads.

    An ad in which one of them is a formula is kept whole, since the formula may read anything.
    """

    def __init__(self, ads: Iterable[ClassAd] = ()) -> None:
        """Begin with these ads, whole."""
        self._whole: list[ClassAd | None] = list(ads)  # by row
        self._columns: dict[str, list[str]] = {}  # by lower-case name
        self._spellings: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._whole)

    @classmethod
    def of_groups(
        cls, groups: Sequence[tuple[Attributes, Sequence[Attributes]]], keys: Collection[str]
    ) -> Self:
        """The attributes with these lower-case names, of ads that are grouped under parents."""
        children = [own for _, members in groups for own in members]
        sizes = [len(members) for _, members in groups]
        parents = [parent for parent, _ in groups]
        table, formulas = cls(), set[int]()
        for name in set().union(*parents, *children):
            if (key := name.lower()) not in keys:
                continue
            if key in table._columns:  # it has two spellings
                formulas.update(range(len(children)))
                break
            inherited = chain.from_iterable(map(repeat, (p.get(name, "") for p in parents), sizes))
            column = list(map(dict.get, children, repeat(name), inherited))
            if odd := set(filterfalse(_LITERAL.fullmatch, set(column))):
                formulas.update(row for row, text in enumerate(column) if text in odd)
            table._columns[key], table._spellings[key] = column, name
        table._whole = [None] * len(children)
        if formulas:
            shared = cache(lambda group: ClassAd(parents[group]))
            group_of = list(chain.from_iterable(map(repeat, range(len(groups)), sizes)))
            for row in formulas:
                table._whole[row] = ClassAd(children[row], shared(group_of[row]))
        return table

    def add_ads(self, ads: Iterable[ClassAd]) -> None:
        self._whole += ads
        self._pad()

    def add_columns(self, columns: Columns) -> None:
        """Add the rows that `split` gave."""
        split = {name: lines.split("\n") for name, lines in columns.items()}
        if any(self._spellings.get(name.lower(), name) != name for name in split):
            self.add_ads(_ad_of(split, texts) for texts in zip(*split.values(), strict=True))
            return
        for name, column in split.items():
            if (key := name.lower()) not in self._columns:
                self._columns[key], self._spellings[key] = [""] * len(self), name
            self._columns[key] += column
        self._whole += [None] * max(map(len, split.values()), default=0)
        self._pad()

    def split(self) -> tuple[int, Columns, list[ClassAd]]:
        """The number of ads that are kept by column, their columns, and the other ads."""
        whole = list(filter(None, self._whole))
        plain = self.where(ad is None for ad in self._whole) if whole else self
        columns = {self._spellings[key]: "\n".join(each) for key, each in plain._columns.items()}
        return len(plain), columns, whole

    def rows(self, numbers: Sequence[int]) -> "AdTable":
        """A table of these rows, in this order."""
        table = AdTable()
        table._whole = list(map(self._whole.__getitem__, numbers))
        table._columns = {k: list(map(c.__getitem__, numbers)) for k, c in self._columns.items()}
        table._spellings = dict(self._spellings)
        return table

    def where(self, flags: Iterable[object]) -> "AdTable":
        return self.rows(list(compress(range(len(self)), flags)))

    def ads(self) -> Iterator[ClassAd]:
        """Each ad, with at least the table's attributes."""
        names = list(map(self._spellings.__getitem__, self._columns))
        for whole, *texts in zip(self._whole, *self._columns.values(), strict=True):
            yield whole or _ad_of(names, texts)

    def map(self, function: Callable[[ClassAd], Result], *reads: str) -> Iterator[Result]:
        """A function's result for each ad. It is called once for ads that agree in what it reads.

        `reads` are the attributes or expressions that it evaluates.
        """
        if (read := names_read(reads)) is None:
            return map(function, self.ads())
        keys = [key for key in self._columns if key in read]
        inputs: Iterable[ClassAd | tuple[str, ...]] = repeat((), len(self))
        if keys:
            inputs = zip(*map(self._columns.__getitem__, keys), strict=True)
        if any(self._whole):
            inputs = (ad or texts for ad, texts in zip(self._whole, inputs, strict=True))

        @cache
        def result(given: ClassAd | tuple[str, ...]) -> Result:
            return function(given if isinstance(given, ClassAd) else _ad_of(keys, given))

        return map(result, inputs)

    def strings(self, name: str) -> list[str]:
        """`ClassAd.string` for each ad. It is quick even if no two are alike."""
        column = self._columns.get(name.lower()) or [""] * len(self)
        return [
            ad.string(name) if ad else text[1:-1] if text[:1] == '"' else ""
            for ad, text in zip(self._whole, column, strict=True)
        ]

    def _pad(self) -> None:
        for column in self._columns.values():
            column += [""] * (len(self) - len(column))


def _ad_of(names: Iterable[str], texts: Iterable[str]) -> ClassAd:
    return ClassAd({name: text for name, text in zip(names, texts, strict=True) if text})
