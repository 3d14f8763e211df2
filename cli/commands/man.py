"""kuntur man: writes manual pages from the commands' own help."""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import click

from ...shared.errors import KunturError
from ...shared.version import RELEASE_DATE, VERSION
from ..catalog import kuntur
from ..options import CondorCommand, option
from ..reference import CommandReference, OptionReference, describe, describe_all

_ROFF = str.maketrans({"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga"})


@click.command(cls=CondorCommand)
@click.argument("topic", default="kuntur", metavar="[COMMAND]")
@option(
    "--install",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write every page to DIR/man1, for example with ~/.local/share/man.",
)
@option("--roff", is_flag=True, help="Print the page's source.")
def command(topic: str, install: Path | None, roff: bool) -> None:
    """Show a command's manual page, or install them all.

    COMMAND is a name such as condor_q, q or up. Where there is no man program, the same text is
    shown plainly.
    """
    commands = describe_all()
    overview = describe("kuntur", "kuntur", kuntur)
    if install:
        (install / "man1").mkdir(parents=True, exist_ok=True)
        for each in (overview, *commands):
            source = page(each, commands if each is overview else ())
            (install / "man1" / f"{_title(each)}.1").write_text(source, encoding="utf-8")
        print(f"Wrote {len(commands) + 1} pages to {install / 'man1'}")
        return
    wanted = (each for each in (overview, *commands) if topic in (each.name, _title(each)))
    if not (found := next(wanted, None)):
        raise KunturError(f"There is no command named {topic}. `kuntur --help` lists them.")
    source = page(found, commands if found is overview else ())
    if roff:
        sys.stdout.write(source)
    elif shutil.which("man"):
        subprocess.run(["man", "-l", "-"], input=source.encode(), check=False)
    else:
        kuntur.main(["--help"] if found is overview else [found.name, "--help"], "kuntur")


def page(command: CommandReference, subcommands: Iterable[CommandReference] = ()) -> str:
    lines = [
        f'.TH {_text(_title(command).upper())} 1 {RELEASE_DATE} "Kuntur {VERSION}" "Kuntur Manual"',
        *(".nh", ".ad l"),  # a hyphen at the end of a line could be taken for an option's
        ".SH NAME",
        f"{_text(_title(command))} \\- {_text(command.summary[0].lower() + command.summary[1:])}",
        ".SH SYNOPSIS",
        f"\\fB{_text(command.program)}\\fR {_text(command.usage)}",
        ".SH DESCRIPTION",
        *_paragraphs(command.paragraphs),
        ".SH OPTIONS",
        *_options(command.options),
    ]
    if command.subcommands:
        lines.append(".SH SUBCOMMANDS")
    for each in list(command.with_descendants())[1:]:
        lines += [f".SS {_text(f'{each.program} {each.usage}')}", *_paragraphs(each.paragraphs)]
        lines += _options(entry for entry in each.options if "help" not in entry.names[-1])
    if subcommands:
        lines.append(".SH COMMANDS")
        for each in subcommands:
            lines += [".TP", f"\\fB{_text(_title(each))}\\fR(1)", _text(f"{each.summary}.")]
    else:
        lines += [".SH SEE ALSO", "\\fBkuntur\\fR(1)"]
    return "\n".join(lines) + "\n"


def _options(options: Iterable[OptionReference]) -> Iterator[str]:
    for entry in options:
        names = ", ".join(f"\\fB{_text(name)}\\fR" for name in entry.names)
        value = f" \\fI{_text(entry.value)}\\fR" if entry.value else ""
        yield from (".TP", names + value, _text(entry.help))


def _paragraphs(paragraphs: Iterable[str]) -> Iterator[str]:
    for number, paragraph in enumerate(paragraphs):
        if number:
            yield ".PP"
        if paragraph.startswith("\b"):  # click's mark for lines that must stay as they are
            yield from (".nf", *map(_text, paragraph.splitlines()[1:]), ".fi")
        else:
            yield _text(" ".join(paragraph.split()))


def _title(command: CommandReference) -> str:
    return command.program.replace(" ", "-")


def _text(text: str) -> str:
    return ("\\&" if text.startswith(".") else "") + text.translate(_ROFF)
