"""Takes an administrator's command to the hosts that it names, and prints what each answers.

Only root on a shared pool's manager reaches other hosts. Elsewhere a name must be this host's.
"""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import click

from ...deploy.home import Home, PoolError, SiteHome, file_errors_explained, this_home
from ...deploy.master.control import running_status
from ...deploy.targets import TargetHost, advertised, host_named, satisfies
from ...shared.classad import ClassAd
from ...shared.client.slot_ads import grouped
from ...shared.client.startds import LocalStartds
from ...shared.client.text import printable
from ...shared.config import load_config
from ...shared.config.detected import uses_site
from ...shared.config.settings import pool as settings
from ...shared.errors import KunturError

_ONLY_THE_MANAGER = "Only root on the central manager reaches other hosts."


class HostChoice(NamedTuple):
    """The options that choose hosts."""

    names: Sequence[str]
    everywhere: bool = False
    constraint: str = ""
    daemon: str = ""  # the kind that the hosts must run

    @property
    def is_local(self) -> bool:
        return not (self.names or self.everywhere or self.constraint)


class HostSelection:
    """The hosts that a command was asked to reach, and whether it has failed for any of them."""

    def __init__(self, home: Home, choice: HostChoice) -> None:
        self.has_failed = False
        self._home = home
        self.manager = home if isinstance(home, SiteHome) and home.roster.exists() else None
        known = self._known()
        self.own = known[0]
        self.hosts = self._choose(known, choice)

    def fail(self, message: str) -> None:
        click.echo(message, err=True)
        self.has_failed = True

    def run_elsewhere(self, words: Sequence[str], workers_first: bool = False) -> None:
        """Run `kuntur WORDS` on the chosen hosts other than this one."""
        others = [host for host in self.hosts if host != self.own]
        if not (self.manager and others):
            return
        from ...deploy.site.remote_commands import run_on_hosts

        # Workers go first, so that the schedds are there to hear of their evicted jobs.
        later = [host.name for host in others if workers_first and "schedd" in host.daemons]
        first = [host.name for host in others if host.name not in later]
        for names in filter(None, (first, later)):
            outputs = asyncio.run(run_on_hosts(self.manager, names, words))
            for name, output in sorted(outputs.items()):
                for line in output.stdout.splitlines():
                    click.echo(_shown(line.replace("to local master", f"to master {name}")))
                for line in output.stderr.splitlines():
                    is_undefined = line.startswith("Not defined: ")  # which scripts look for
                    click.echo(_shown(line if is_undefined else f"{name}: {line}"), err=True)
                self.has_failed |= output.status != 0

    def _known(self) -> list[TargetHost]:
        """This host, and then the others that it can tell."""
        if isinstance(self._home, SiteHome):
            from ...deploy.site.records import HostRecord, Roster

            with file_errors_explained():
                own = HostRecord.read(self._home)
                records = Roster.read(self._home).hosts(own) if self.manager else [own]
            return [TargetHost(each.name, frozenset(dict(each.daemons))) for each in records]
        entries = running_status(self._home).entries
        name = load_config(self._home.config)[settings.FULL_HOSTNAME]
        machines = (each.label.partition(".")[2] for each in entries if each.kind == "startd")
        return [
            TargetHost(name, frozenset(each.kind for each in entries)),
            *(TargetHost(machine, frozenset(["startd"])) for machine in machines if machine),
        ]

    def _choose(self, known: list[TargetHost], choice: HostChoice) -> list[TargetHost]:
        is_member = isinstance(self._home, SiteHome) and not self.manager
        if is_member and (choice.everywhere or (choice.constraint and not choice.names)):
            raise PoolError(f"ERROR: {_ONLY_THE_MANAGER}")
        is_by_name = choice.is_local or (choice.names and not choice.everywhere)
        hosts = self._named(known, choice.names or ["localhost"]) if is_by_name else known
        if lacking := [h for h in hosts if choice.daemon not in ("", "master", *h.daemons)]:
            hosts = [host for host in hosts if host not in lacking]
            for host in lacking if is_by_name else ():
                self.fail(f"ERROR: {host.name} has no {choice.daemon}.")
        if choice.constraint:
            ads = self._ads(choice.daemon)
            if not self.manager and not is_by_name:  # a personal pool's machines, if it has several
                hosts = [host for host in hosts if host != self.own] or hosts
            hosts = [
                host
                for host in hosts
                if satisfies(host.name, ads.get(host.name, []), choice.constraint, choice.daemon)
            ]
        if not hosts and not self.has_failed:
            raise PoolError("ERROR: no host matches.")
        return hosts

    def _named(self, known: list[TargetHost], names: Sequence[str]) -> list[TargetHost]:
        hosts = []
        for name in names:
            if host := self.own if name == "localhost" else host_named(name, known):
                hosts.append(host)
            elif isinstance(self._home, SiteHome) and not self.manager:
                self.fail(f"ERROR: {name} is not this host. {_ONLY_THE_MANAGER}")
            else:
                self.fail(f"ERROR: unknown host {name}")
        return list(dict.fromkeys(hosts))

    def _ads(self, daemon: str) -> Mapping[str, list[ClassAd]]:
        if self.manager:
            return advertised(self.manager, daemon)
        try:
            return grouped(LocalStartds().ads("slots"), lambda slot: slot.string("Machine"))
        except KunturError:
            return {}


def _shown(line: str) -> str:
    """Another host's text, which must not steer the terminal."""
    return "\t".join(map(printable, line.split("\t")))


def check_pool(pool: str | None) -> None:
    """Refuse a -pool that is not this host's own."""
    if pool:
        from ...scheduler.flock import pool_name

        config = load_config()
        own = [pool_name(config[each]) for each in (settings.COLLECTOR_HOST, settings.CONDOR_HOST)]
        if pool_name(pool) not in ("localhost", *own, *(name.partition(".")[0] for name in own)):
            raise PoolError(f"ERROR: {pool} is not this host's pool, and takes no orders from it.")


def ask_other_host(name: str, words: Sequence[str]) -> None:
    """Run `kuntur WORDS` on the host `name`, and exit. Returns at once if that is this host."""
    own = TargetHost(load_config()[settings.FULL_HOSTNAME], frozenset())
    if name == "localhost" or host_named(name, [own]):
        return
    if uses_site() and os.geteuid():
        raise PoolError(f"ERROR: {name} is not this host. {_ONLY_THE_MANAGER}")
    selection = HostSelection(this_home(), HostChoice([name]))
    if selection.manager or selection.has_failed:
        selection.run_elsewhere(words)
        sys.exit(int(selection.has_failed))
