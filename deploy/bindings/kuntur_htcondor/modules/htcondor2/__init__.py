"""A Kuntur pool, with the interface of version 2 of HTCondor's Python bindings.

What Kuntur cannot do raises an `HTCondorException` that is also a `NotImplementedError`.
"""

import warnings

import classad2 as classad

from kuntur.shared.eventlog.events import EventType as JobEventType
from kuntur.shared.eventlog.events import FileTransferType as FileTransferEventType
from kuntur.shared.system.os_release import condor_platform
from kuntur.shared.version import CONDOR_VERSION

from ._collector import Collector
from ._enums import (
    AdType,
    CompletionType,
    CredType,
    DaemonType,
    DrainType,
    JobAction,
    JobStatus,
    QueryOpt,
    SubmitMethod,
    TransactionFlag,
)
from ._errors import HTCondorException, missing
from ._event_log import JobEvent, JobEventLog
from ._param import param, reload_config
from ._schedd import Schedd, SubmitResult
from ._submit import Submit

__all__ = [
    "AdType",
    "AdTypes",
    "Collector",
    "CompletionType",
    "CredType",
    "CredTypes",
    "Credd",
    "DAGMan",
    "DaemonType",
    "DaemonTypes",
    "DrainType",
    "DrainTypes",
    "FileTransferEventType",
    "HTCondorException",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "Negotiator",
    "QueryOpt",
    "QueryOpts",
    "RemoteParam",
    "Schedd",
    "SecurityContext",
    "Startd",
    "Submit",
    "SubmitMethod",
    "SubmitResult",
    "TransactionFlag",
    "TransactionFlags",
    "classad",
    "disable_debug",
    "enable_debug",
    "enable_log",
    "param",
    "ping",
    "platform",
    "reload_config",
    "send_command",
    "version",
]

# HTCondor's interface has each of these under two names.
AdTypes = AdType
CredTypes = CredType
DaemonTypes = DaemonType
DrainTypes = DrainType
QueryOpts = QueryOpt
TransactionFlags = TransactionFlag

Credd = missing("a store of credentials", "Name a token's file with scitokens_file.")
DAGMan = missing("commands to a running DAGMan", "Use condor_hold, condor_qedit or a .halt file.")
Negotiator = missing("a Negotiator in Python", "Use condor_userprio, or AdType.Accounting.")
RemoteParam = missing("other hosts' settings in Python", "Run condor_config_val on that host.")
SecurityContext = missing("security contexts", "The kernel tells the schedd who is calling.")
Startd = missing("a Startd in Python", "Use condor_drain or condor_vacate.")
send_command = missing("commands to daemons in Python", "Use condor_reconfig.")


def version() -> str:
    """The HTCondor release that Kuntur follows, and Kuntur's own."""
    return CONDOR_VERSION


def platform() -> str:
    return condor_platform()


def ping(
    location: classad.ClassAd, authz: str | None = None, security: object = None
) -> classad.ClassAd:
    """Checks that a located daemon is there, and says whom the schedd takes the caller for."""
    if security is not None:
        SecurityContext()
    # Only a schedd answers programs. It is also how they reach the rest of the pool.
    user = Schedd(location if location.get("MyType") == "Scheduler" else None)._user
    name = f"{user}@{param.get('UID_DOMAIN', '')}"
    return classad.ClassAd({"MyRemoteUserName": name, "AuthorizationSucceeded": True})


def enable_debug(flags: str | None = None) -> None:
    """Warns that it has no effect. Scripts call it whatever they go on to do, so it cannot fail."""
    warnings.warn(
        "Kuntur's bindings write no debugging output. See the daemons' logs.", stacklevel=2
    )


enable_log = enable_debug


def disable_debug() -> None:
    """There is no debugging output to turn off."""
