"""condor_reconfig, condor_off, condor_on and condor_restart, for this host or for others."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click
from msgspec.structs import replace

from ...deploy.home import Home, SiteHome, file_errors_explained, this_home
from ...deploy.master import control
from ...deploy.master.control import DaemonAction, DaemonOrder
from ...shared.client.selection import all_of, expression
from ...shared.errors import KunturError
from ...shared.protocol.client.pool import ShutdownSpeed
from ..common_options import constraint_option, pool_options
from ..options import (
    CondorCommand,
    flag,
    last_used,
    option,
    stacked,
    switch,
    unsupported,
    uses,
    without_effect,
)
from ._deploy import say
from ._hosts import HostChoice, HostSelection, check_pool

_DAEMONS = ("master", "startd", "schedd", "negotiator")
_SPEEDS: dict[str, ShutdownSpeed] = {
    "-graceful": "graceful",
    "-fast": "fast",
    "-peaceful": "peaceful",
}
# What HTCondor calls each order: for all daemons, and for one.
_ORDER_NAMES = {
    "off": ("Kill-All-Daemons", "Kill-Daemon"),
    "on": ("Spawn-All-Daemons", "Spawn-Daemon"),
    "restart": ("Restart", "Restart"),
}
_SUFFIXES = {"graceful": "", "fast": "-Fast", "peaceful": "-Peacefully"}

_target_options = stacked(
    click.argument("names", nargs=-1, metavar="[HOST]..."),
    flag("-all", "everywhere", shortest="-al", help="Every host of the pool."),
    option("-name", "-addr", "more", shortest="-n", multiple=True, metavar="HOST", help="A host."),
    constraint_option(),
    switch("-master", shortest="-m", help="The master, and so all daemons."),
    switch("-startd", shortest="-st", help="Only the startd."),
    switch("-schedd", shortest="-sc", help="Only the schedd, with its shadow."),
    switch("-negotiator", shortest="-ne", help="Only the negotiator."),
    option(
        "-daemon",
        "-subsystem",
        shortest="-da",
        metavar="NAME",
        expose_value=False,
        help=f"One of {', '.join(_DAEMONS)}.",
    ),
    unsupported("-collector", "The collector is part of Redis, not a daemon.", shortest="-col"),
    unsupported("-kbdd", "The startd watches the keyboard itself."),
    unsupported("-drain", "Run `condor_drain -wait` first.", shortest="-dr"),
    unsupported("-exec", "Run the program once the daemons are off."),
    pool_options,
)


def _speed_options(graceful: str) -> stacked:
    return stacked(
        switch("-graceful", "-force-graceful", shortest="-g", help=f"{graceful} The default."),
        switch("-fast", shortest="-f", help="Kill the jobs now. They run again later."),
        switch(
            "-peaceful", shortest="-pe", help="Start no more jobs, and wait for those that run."
        ),
    )


@click.command(cls=CondorCommand)
@_target_options
@without_effect("-full", "The whole configuration is always read.", shortest="-fu")
def reconfig(**targets: Any) -> None:
    """Make the daemons of this host, or of others, read their configuration again.

    The configuration is checked first. If it has an error, that is shown with its file and line,
    and the daemons keep the settings they have. All of a host's daemons are told.

    Root on the central manager may choose other hosts. Those then also get the central settings in
    /etc/kuntur/pool.d, even if they are away for now. After -all, so do hosts that join later.
    The exit status is 1 if a host refuses or does not answer.
    """
    home, choice = this_home(), _choice(**targets)
    selection = HostSelection(home, choice)
    if selection.manager:
        _publish(selection.manager, choice, selection)
    selection.run_elsewhere(["reconfig"])
    _finish(selection, choice, lambda _, master: _reconfig_here(home, master))


def _publish(home: SiteHome, choice: HostChoice, selection: HostSelection) -> None:
    from ...deploy.site.central_settings import has_unpublished, publish

    with file_errors_explained():
        if choice.is_local:
            if has_unpublished(home):
                say(f"{home.central_configs} has changed. To publish it, run: condor_reconfig -all")
        elif choice.everywhere and not (choice.constraint or choice.daemon not in ("", "master")):
            publish(home, None, say)
        elif selection.hosts:
            publish(home, [host.name for host in selection.hosts], say)


def _reconfig_here(home: Home, master: str) -> None:
    from ...deploy.config_check import check_config

    status, refusal = control.running_status(home), None
    if isinstance(home, SiteHome):
        from ...deploy.site.central_settings import refresh

        try:
            refresh(home, say)
        except KunturError as error:
            refusal = error  # which must not keep the host's own files from being read
    for warning in check_config(home.load_config).warnings:
        say(f"Warning: {warning}")
    control.reconfig(home, status)
    if refusal:
        raise refusal
    click.echo(f'Sent "Reconfig" command to {master}')


@click.command(cls=CondorCommand)
@_speed_options("Give jobs their retirement time and their time to save.")
@_target_options
def off(**targets: Any) -> None:
    """Stop the daemons of this host, or of others, until condor_on.

    The master and the brokers keep running, so that condor_on can reach the host. With -master
    they stop too, and must be started on the host itself. A host that boots starts all daemons.

    A startd's jobs are evicted, and run again elsewhere. A schedd's jobs on other hosts run on
    until their leases end. A later order replaces one that is still waiting for jobs.

    Only root on the central manager may choose other hosts. The exit status is 1 if a host refuses
    or does not answer.
    """
    _order("off", _choice(**targets))


@click.command(cls=CondorCommand)
@_target_options
def on(**targets: Any) -> None:
    """Start the daemons that condor_off has stopped, or call off a stop that is waiting for jobs.

    Only root on the central manager may choose other hosts. The exit status is 1 if a host refuses
    or does not answer.
    """
    _order("on", _choice(**targets))


@click.command(cls=CondorCommand)
@_speed_options("Let jobs run on through the restart.")
@_target_options
def restart(**targets: Any) -> None:
    """Restart the daemons of this host, or of others.

    It is refused if the configuration has an error. A daemon that is off stays off.
    With -master, the master and the brokers restart too, and all daemons start.

    Only root on the central manager may choose other hosts. The exit status is 1 if a host refuses
    or does not answer.
    """
    _order("restart", _choice(**targets))


def _choice(
    names: Sequence[str],
    more: Sequence[str],
    everywhere: bool,
    constraints: Sequence[str],
    pool: str | None,
) -> HostChoice:
    named = uses("-daemon", *(f"-{kind}" for kind in _DAEMONS))
    kinds = {use.values[0].lower() if use.values else use.name[1:] for use in named}
    if unknown := kinds.difference(_DAEMONS):
        raise click.UsageError(f"-daemon takes {', '.join(_DAEMONS)}, not {min(unknown)}")
    if len(kinds) > 1:
        raise click.UsageError("name one kind of daemon at a time")
    if not all(constraint.strip() for constraint in constraints):
        raise click.UsageError("-constraint is empty")
    check_pool(pool)
    condition = all_of(map(expression, constraints))
    return HostChoice([*names, *more], everywhere, condition, min(kinds, default=""))


def _order(action: DaemonAction, choice: HostChoice) -> None:
    home, speed = this_home(), _SPEEDS[last_used(*_SPEEDS, default="-graceful")]
    selection = HostSelection(home, choice)
    words = [
        action,
        *[f"-{speed}"] * (action != "on"),
        *[f"-{choice.daemon}"] * bool(choice.daemon),
    ]
    selection.run_elsewhere(words, workers_first=action != "on")
    _finish(
        selection, choice, partial(_order_here, home, DaemonOrder(action, speed, choice.daemon))
    )


def _order_here(home: Home, order: DaemonOrder, machines: list[str], master: str) -> None:
    if machines and order.kind == "master":
        raise KunturError("ERROR: the workers of a personal pool share one master.")
    if order.action == "restart":  # or the daemons might stop, and not come back
        from ...deploy.config_check import check_config

        check_config(home.load_config)
    pending = control.send_order(home, replace(order, machines=machines))
    name = _ORDER_NAMES[order.action][bool(order.kind)] + _SUFFIXES[order.speed]
    daemon = f' for "{order.kind}"' if order.kind else ""
    click.echo(f'Sent "{name}" command{daemon} to {master}')
    for line in pending:
        say(line)
    if (order.action, order.kind) == ("off", "master"):
        say(f"condor_on cannot start a master. Run on its host: {home.start_command}")


def _finish(
    selection: HostSelection, choice: HostChoice, act: Callable[[list[str], str], None]
) -> None:
    """Act on this host last, since the others are reached through its brokers, and exit.

    `act` is given the machines that are meant, unless all is, and the name to show for the master.
    """
    master = "local master" if choice.is_local else f"master {selection.own.name}"
    with file_errors_explained():
        if selection.own in selection.hosts:
            act([], master)
        elif selection.hosts and not selection.manager:
            act([host.name for host in selection.hosts], master)
    sys.exit(int(selection.has_failed))
