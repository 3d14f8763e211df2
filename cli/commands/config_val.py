"""condor_config_val: shows the configuration, and where each value came from."""

import re
import sys
from collections.abc import Iterator
from itertools import groupby

import click

from ...shared.config import Config, load_config
from ...shared.config.settings.pool import FULL_HOSTNAME
from ...shared.errors import KunturError
from ...shared.macros import Definition
from ..laptop import pool_config, refuse_on_a_laptop
from ..options import CondorCommand, flag, last_used, option, unsupported, uses, without_effect

_VIEWS = ("-raw", "-expanded", "-default", "-evaluate")
_DAEMONS = ("-master", "-schedd", "-startd", "-negotiator", "-collector")
_PASSED_ON = (
    *("-dump", "-summary", "-config", "-macro", "-verbose", "-subsystem", "-root-config"),
    *_VIEWS,
    *_DAEMONS,
)
_EDIT_THE_FILE = "Edit the file that -config names, then run condor_reconfig."
_ALL_USED = "-summary lists what is set, and warns of what has no effect."


@click.command(cls=CondorCommand)
@click.argument("names", nargs=-1, metavar="[NAME]... | use CATEGORY[:TEMPLATE]")
@flag("-dump", shortest="-du", help="List the names that match NAME, a regex.")
@flag("-summary", shortest="-sum", help="List what is set, file by file.")
@flag("-config", "files", shortest="-con", help="List the files that were read.")
@flag("-macro", shortest="-mac", help="Expand each NAME as if it were a value.")
@flag("-verbose", shortest="-v", help="Also say where each value is set.")
@flag("-raw", shortest="-raw", help="Leave macros unexpanded.")
@flag("-expanded", shortest="-exp", help="Expand macros, also with -dump.")
@flag("-default", shortest="-def", help="Show the default instead.")
@flag("-evaluate", shortest="-ev", help="Evaluate as a ClassAd expression.")
@option("-subsystem", shortest="-sub", metavar="DAEMON", help="Read the files as DAEMON does.")
@flag("-master", shortest="-m", help="The same as -subsystem MASTER.")
@flag("-schedd", shortest="-sc", help="The same as -subsystem SCHEDD.")
@flag("-startd", shortest="-st", help="The same as -subsystem STARTD.")
@flag("-negotiator", shortest="-ne", help="The same as -subsystem NEGOTIATOR.")
@flag("-collector", shortest="-col", help="The same as -subsystem COLLECTOR.")
@option("-root-config", shortest="-root", metavar="FILE", help="Read FILE, not the pool's file.")
@option("-name", "-address", "host", shortest="-n", metavar="HOST", help="Ask that host.")
@option("-pool", shortest="-p", metavar="HOST", help="The central manager of this host's pool.")
@unsupported("-set", _EDIT_THE_FILE)
@unsupported("-unset", _EDIT_THE_FILE)
@unsupported("-rset", _EDIT_THE_FILE)
@unsupported("-runset", _EDIT_THE_FILE)
@unsupported("-local-name", "Daemons have no local names.", shortest="-loc")
@unsupported("-writeconfig", "-summary prints what is set.", shortest="-w")
@unsupported("-used", _ALL_USED)
@unsupported("-unused", _ALL_USED)
@without_effect("-mixedcase", "Names keep their spelling.", shortest="-mix")
@without_effect("-debug", "-verbose says where values come from.", shortest="-deb")
def command(
    names: tuple[str, ...],
    dump: bool,
    summary: bool,
    files: bool,
    macro: bool,
    verbose: bool,
    subsystem: str | None,
    root_config: str | None,
    host: str | None,
    pool: str | None,
    **_views_and_daemons: bool,
) -> None:
    """Print the values of configuration settings, as the submit host's files give them now.

    The exit status is 1 if a name is not defined. -dump, -summary and -config also warn of lines
    that have no effect. Root on the central manager may ask another host, with -name.
    """
    if len(names) == 2 and names[0].lower() == "use":
        _print(_template(names[1]))
        return
    if not (names or dump or summary or files):
        raise click.UsageError("name a setting, or use -dump, -summary or -config")
    if (host is not None or pool) and not _is_own(host, pool):
        refuse_on_a_laptop("condor_config_val", sys.argv[1:])
        from ._hosts import ask_other_host, check_pool

        check_pool(pool)
        passed_on = [word for use in uses(*_PASSED_ON) for word in (use.name, *use.values)]
        if host is not None:
            ask_other_host(host, ["config_val", *passed_on, "--", *names])
    subsystem = subsystem or last_used(*_DAEMONS, default="-tool")[1:]
    config = (
        load_config(root_config, subsystem=subsystem) if root_config else pool_config(subsystem)
    )
    view = last_used(*_VIEWS, default="-raw" if dump else "-expanded")
    for warning in config.warnings if dump or summary or files else ():
        print(f"Warning: {warning}", file=sys.stderr)
    if files:
        _print(_files(config))
    if summary:
        _print(_summary(config))
    if dump:
        _print(_dump(config, names, view, verbose))
    elif macro:
        _print(map(config.expand, names))
    elif [name for name in names if not _show(config, name, view, verbose)]:
        click.get_current_context().exit(1)


def _is_own(host: str | None, pool: str | None) -> bool:
    """Whether -name and -pool mean only the host whose files are read anyway."""
    own = pool_config()[FULL_HOSTNAME].lower()
    return not pool and (host or "").lower() in ("localhost", own, own.partition(".")[0])


def _print(lines: Iterator[str]) -> None:
    for line in lines:
        print(line)


def _value(config: Config, name: str, view: str) -> str | None:
    if view in ("-raw", "-default"):
        definition = config.definition(name) if view == "-raw" else config.table.built_in(name)
        return definition.value if definition else None
    value = config.lookup(name)
    return _evaluated(value) if value and view == "-evaluate" else value


def _evaluated(text: str) -> str:
    """The value of a constant expression; any other text as it is."""
    from ...shared.classad import literal
    from ...shared.macros.functions import evaluate

    value = evaluate(text)
    if isinstance(value, str):
        return value
    return literal(value) if isinstance(value, int | float) else text


def _show(config: Config, name: str, view: str, verbose: bool) -> bool:
    value = _value(config, name, view)
    definition = config.definition(name)
    if not value:
        sys.stdout.flush()
        print(f"Not defined: {name}", file=sys.stderr)
    elif verbose and definition:
        print(_assignment(definition.name, value))
        print(f" # at: {definition.location}")
        print(_comment("raw", f"{definition.name} = {definition.value}"))
        default = config.table.built_in(name)
        if default and default.value and default.value != definition.value:
            print(_comment("default", default.value))
        print()
    else:
        print(value)
    return bool(value)


def _assignment(name: str, value: str) -> str:
    return f"{name} @=end\n{value}\n@end" if "\n" in value else f"{name} = {value}"


def _comment(label: str, text: str) -> str:
    return f" # {label}: " + text.replace("\n", "\n # ")


def _dump(config: Config, patterns: tuple[str, ...], view: str, verbose: bool) -> Iterator[str]:
    yield f"# Configuration from machine: {config[FULL_HOSTNAME]}\n"
    for pattern in patterns or [""]:
        try:
            matches = re.compile(pattern, re.IGNORECASE).search
        except re.error as error:
            raise KunturError(f"{pattern} is not a regular expression: {error}") from None
        if pattern:
            yield f"# Parameters with names that match {pattern}:"
        for name in filter(matches, config.names()):
            yield _assignment(name, _value(config, name, view) or "")
            if verbose:
                yield f" # at: {config.source(name)}"
                yield _comment("expanded", config.lookup(name) or "")
                if default := _value(config, name, "-default"):
                    yield _comment("default", default)
    yield "# Contributing configuration file(s):"
    yield from (f"#\t{file}" for file in config.files)


def _summary(config: Config) -> Iterator[str]:
    def file_of(definition: Definition) -> str:
        return definition.location.file if definition.location else ""

    order = {file: index for index, file in enumerate(config.files)}
    by_file = sorted(
        config.table, key=lambda each: (order.get(file_of(each), len(order)), file_of(each))
    )
    for file, definitions in groupby(by_file, file_of):
        yield f"\n#\n# from {file}\n#"
        yield from (_assignment(each.name, each.value) for each in definitions)


def _files(config: Config) -> Iterator[str]:
    if not config.files:
        yield "No configuration file: the defaults apply."
        return
    root, *local = config.files
    yield f"Configuration source:\n\t{root}"
    if local:
        yield f"Local configuration source{'s' if len(local) > 1 else ''}:"
        yield from (f"\t{file}" for file in local)


def _template(wanted: str) -> Iterator[str]:
    from ...shared.config.templates import category, template

    group, _, name = (part.strip() for part in wanted.partition(":"))
    if name:
        lines = [f"\t{key}={value}" for key, value in template(group, name).items()]
        yield "\n".join([f"use {group.upper()}:{name} is", *lines])
    else:
        yield "\n  ".join([f"use {group.upper()} accepts", *category(group)])
