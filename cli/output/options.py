"""The output options that condor_q, condor_status and condor_history share.

`ads` is imported only when one of its forms is asked for, so that the commands start quickly.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click

from ..options import option, stacked, switch, uses, without_effect

if TYPE_CHECKING:
    from ...shared.classad import ClassAd

_FORMS = ("long", "json", "jsonl", "xml", "new")

output_options = stacked(
    option(
        "-autoformat",
        "-af",
        shortest="-auto",
        greedy=True,
        modifiers=True,
        expose_value=False,
        metavar="EXPR...",
        help="Print these attributes or expressions, a line for each ad. Letters after a colon, "
        "as in -af:jh, change the form: j job ids, l labels, h headings, V quoted strings, "
        "r unevaluated, t tabs, a comma for commas, n a line for each value, g a blank line "
        "before each ad and no spaces.",
    ),
    option(
        "-format",
        shortest="-f",
        nargs=2,
        expose_value=False,
        metavar="FORMAT EXPR",
        help="Print EXPR by a printf FORMAT, in which %v takes any value. May be repeated.",
    ),
    switch(
        "-long",
        shortest="-l",
        modifiers=True,
        help="Print whole ads, as Name = value lines; with -long:new, in brackets.",
    ),
    switch("-json", shortest="-js", help="Print ads as JSON."),
    switch("-jsonl", help="Print a line of JSON for each ad."),
    switch("-xml", shortest="-x", help="Print ads as XML."),
    option(
        "-attributes",
        shortest="-at",
        expose_value=False,
        metavar="NAME,...",
        help="Print only these attributes with -long, -json, -jsonl or -xml.",
    ),
    switch(
        "-wide",
        shortest="-w",
        modifiers=True,
        help="Do not cut lines to the terminal's width; with -wide:N, cut them to N columns.",
    ),
    without_effect("-expert", "Messages are short already.", shortest="-exp"),
)
print_format_option = option(
    "-print-format",
    shortest="-pr",
    metavar="FILE",
    help="Take the columns, a constraint and the order from a print format file; - is stdin.",
)


class Output:
    """Prints ads as the running command's `output_options` ask."""

    def __init__(self, of_jobs: bool = True) -> None:
        self._columns = None
        if requests := uses("-autoformat", "-format"):
            from .ads import CustomColumns

            self._columns = CustomColumns(requests, of_jobs)
        self.form = _form()
        if self._columns and uses("-print-format"):
            raise click.UsageError("-print-format cannot go with -autoformat or -format")
        self._names = [
            name for use in uses("-attributes") for name in use.values[0].replace(",", " ").split()
        ]
        if self._names and not self.form:
            click.echo("Warning: -attributes has no effect without -long, -json or -xml.", err=True)
        if self.form and self._columns:
            self._names += ["ClusterId", "ProcId"] * of_jobs + self._columns.projection
        self.is_wide = bool(uses("-wide"))
        self.width = _width()

    @property
    def is_view(self) -> bool:
        """Whether the command is to show a table: one of its own, or a print format's."""
        return not (self.form or self._columns)

    @property
    def projection(self) -> Sequence[str] | None:
        """What `write` needs of each ad; None for everything."""
        if self._columns and not self.form:
            return self._columns.projection
        return self._names or None

    def write(self, ads: Iterable["ClassAd"]) -> None:
        if self._columns and not self.form:
            sys.stdout.writelines(self._columns.texts(ads))
        else:
            from .ads import format_ads

            sys.stdout.writelines(format_ads(ads, self.form, self._names))


def _form() -> str:
    """The last form asked for, though a plain -long gives way to any other."""
    asked = [use.modifiers or use.name[1:] for use in uses("-long", "-json", "-jsonl", "-xml")]
    if unknown := set(asked).difference(_FORMS):
        raise click.UsageError(f"-long takes {', '.join(_FORMS)}, not {min(unknown)}")
    return max(reversed(asked), key=lambda form: form != "long", default="")


def _width() -> int | None:
    """How many characters of a line to show. The last column stays free, so that none wraps."""
    if asked := uses("-wide"):
        columns = asked[-1].modifiers
        if columns and not (columns.isdecimal() and len(columns) < 10):
            raise click.UsageError(f"-wide takes a number of columns, not {columns}")
        known = int(columns or 0)
    else:
        known = os.get_terminal_size(sys.stdout.fileno()).columns if sys.stdout.isatty() else 0
    return known - 1 if known > 1 else None
