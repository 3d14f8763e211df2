"""Checks what a client wants to put into a job's ad. Clients are not trusted to have checked."""

import asyncio
import re
import time
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import chain

from redis.asyncio import Redis

from ....shared.brokers.redis_link import OUTAGES
from ....shared.classad import Attributes, ClassAd, ClassAdSyntaxError, Expr, parse
from ....shared.collector.machines import read_machines
from ....shared.ipc.packing import packed_size
from ....shared.job import (
    accounting,
    changed_inputs,
    checkpoints,
    dependencies,
    gangs,
    python_environment,
    reuse,
    spooling,
    sweeps,
)
from ....shared.job.checkpoints import HAS_CHECKPOINTING, NO_CHECKPOINTING_REASON
from ....shared.job.dropped import DROPPED_FAILURES, DROPPED_JOBS
from ....shared.job.status import JobStatus, Universe
from ....shared.job.transformed import TRANSFORM_RECORD
from ....shared.job.validation import costly_attribute, has_type, too_costly_reason, type_error
from .session import RequestError

MAX_ATTRIBUTES = 2000
MAX_AD_BYTES = 2**21
_SHORT_CHARACTERS = 1024

# Only the schedd sets these.
IDENTITY = frozenset({"clusterid", "procid", "owner", "user", "globaljobid", "qdate", "mytype"})
IDENTITY |= {name.lower() for name in (checkpoints.NAME, checkpoints.BYTES, checkpoints.CHECKSUM)}
IDENTITY |= {accounting.SUBMIT_TIME.lower()}
IDENTITY |= {name.lower() for name in sweeps.SCHEDD_ONLY_ATTRIBUTES}
IDENTITY |= {name.lower() for name in dependencies.SCHEDD_ONLY_ATTRIBUTES}
IDENTITY |= {name.lower() for name in reuse.SCHEDD_ONLY_ATTRIBUTES}
IDENTITY |= {changed_inputs.NOTICE.lower()}
IDENTITY |= {name.lower() for name in (TRANSFORM_RECORD, DROPPED_JOBS, DROPPED_FAILURES)}
_NOT_EDITABLE = IDENTITY | {"jobstatus", "jobuniverse", "targettype", "minhosts", "maxhosts"}
_NOT_EDITABLE |= {dependencies.AFTER_CLUSTERS.lower()}
_NOT_EDITABLE |= {spooling.MANIFEST.lower(), spooling.SPOOLS_OUTPUTS.lower()}
_NOT_EDITABLE |= {name.lower() for name in python_environment.FIXED_AT_SUBMIT}
_UNIVERSES = (
    Universe.STANDARD,
    Universe.VANILLA,
    Universe.JAVA,
    Universe.PARALLEL,
    Universe.LOCAL,
    Universe.SCHEDULER,
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]{0,255}")

# Matches most of the texts that are constants, much faster than they could be parsed.
is_plain_literal = re.compile(r'"[ !#-\[\]-~]{0,9999}"|0|[1-9][0-9]{0,17}|true|false').fullmatch


def parse_expression(text: str, what: str) -> Expr:
    try:
        return parse(text)
    except ClassAdSyntaxError as error:
        raise RequestError(f"{what} is not a valid expression: {error}") from None


def check_attributes(attributes: Attributes) -> None:
    check_size(attributes.values())
    for name, text in attributes.items():
        (_check_short if len(text) <= _SHORT_CHARACTERS else _check_attribute)(name, text)


def _check_attribute(name: str, text: str) -> None:
    if not _NAME.fullmatch(name):
        raise RequestError(f"{name!r} cannot be the name of an attribute.")
    parse_expression(text, name)
    _check_type(name, text)


# Like clusters have most of their attributes in common.
_check_short = lru_cache(maxsize=4096)(_check_attribute)


def _check_type(name: str, text: str) -> None:
    if problem := type_error(name, text):
        raise RequestError(problem)


def check_plain(jobs: list[Attributes]) -> bool:
    """Check a sweep's plain texts at once. False if each job needs `checked_job` instead."""
    names = set(chain.from_iterable(jobs))
    texts = list(chain.from_iterable(map(dict.values, jobs)))
    if not (
        len(names) <= MAX_ATTRIBUTES
        and sum(map(len, texts)) <= MAX_AD_BYTES
        and all(_NAME.fullmatch(name) and name.lower() not in IDENTITY for name in names)
        and all(map(is_plain_literal, texts))
    ):
        return False
    for name in filter(has_type, names):
        for text in {own[name] for own in jobs if name in own}:
            _check_type(name, text)
    return True


def checked_job(own: Attributes, cluster: ClassAd, owner: str) -> Attributes:
    check_attributes(own)
    own = without_identity(own, owner)
    check_cost(ClassAd(own, cluster), own)
    return own


def check_cost(ad: ClassAd, own: Attributes) -> None:
    """Refuse costly new attributes. A cost that depends on a machine or the time shows later."""
    formulas = [name for name, text in own.items() if not is_plain_literal(text)]
    # Twice, as a stall of a virtual machine can pass for the CPU time of a regular expression.
    if costly_attribute(ad, names=formulas) and (name := costly_attribute(ad, names=formulas)):
        raise RequestError(too_costly_reason(name))


def check_size(texts: Collection[str]) -> None:
    if len(texts) > MAX_ATTRIBUTES or packed_size(texts) > MAX_AD_BYTES:
        raise RequestError(
            f"A job has at most {MAX_ATTRIBUTES} attributes and {MAX_AD_BYTES} bytes."
        )


def check_new_job(ad: ClassAd) -> None:
    if parse(ad.text("JobStatus") or "0").constant not in (JobStatus.IDLE, JobStatus.HELD):
        raise RequestError("A new job must be idle or held: JobStatus must be 1 or 5.")
    if parse(ad.text("JobUniverse") or "0").constant not in _UNIVERSES:
        raise RequestError(f"This pool does not run jobs of JobUniverse {ad.text('JobUniverse')}.")


def check_canaries(cluster: ClassAd, job: ClassAd) -> None:
    """A job may stay out of its cluster's trial, but cannot have another."""
    if job.integer(sweeps.CANARY_JOBS) not in (0, cluster.integer(sweeps.CANARY_JOBS)):
        raise RequestError("A cluster has one number of canaries: set canary before any queue.")


def check_prerequisites(cluster: ClassAd, job: ClassAd) -> None:
    if job.find("afterclusters") != cluster.find("afterclusters"):
        raise RequestError("A cluster waits as a whole: give all its jobs one after_clusters.")


def check_gang(cluster: ClassAd, jobs: list[ClassAd]) -> None:
    """Check a cluster that has a parallel job, or whose own ad says that it is parallel."""
    if not all(map(gangs.is_parallel, [cluster, *jobs])):
        raise RequestError("Parallel jobs cannot share a cluster with jobs of another universe.")
    if "JobMaterializeLimit" in cluster or "JobMaterializeMaxIdle" in cluster:
        raise RequestError("max_materialize and max_idle cannot be used in the parallel universe.")
    nodes = sum(max(1, job.integer("MaxHosts")) for job in jobs)
    if len(jobs) > gangs.MAX_JOBS or nodes > gangs.MAX_NODES:
        raise RequestError(
            f"The parallel jobs of a cluster run together, and can be at most {gangs.MAX_JOBS} "
            f"jobs with {gangs.MAX_NODES} nodes in all."
        )


def without_identity(attributes: Attributes, owner: str) -> Attributes:
    """Refuses a claim to be someone else, and drops what the schedd will set itself."""
    if IDENTITY.isdisjoint(map(str.lower, attributes)):
        return attributes
    for name, text in attributes.items():
        claimed = parse(text).evaluate() if name.lower() == "owner" else None
        if isinstance(claimed, str) and claimed != owner:
            raise RequestError(f"You are {owner}, and cannot submit jobs as {claimed}.")
    return {name: text for name, text in attributes.items() if name.lower() not in IDENTITY}


def check_edit(changes: Attributes) -> None:
    check_attributes(changes)
    for name in changes:
        if name.lower() in _NOT_EDITABLE:
            raise RequestError(f'Update of attribute "{name}" is not allowed.')


# A machine that has just started is still trying CRIU out.
_CRIU_TRIAL_SECONDS = 30
_POLL_SECONDS = 0.25
_REASONS_SHOWN = 3
_MAX_REASON_CHARACTERS = 600


async def check_standard_universe(collector: Redis) -> None:
    """Refuse standard universe jobs if no machine can checkpoint them."""
    deadline = time.monotonic() + _CRIU_TRIAL_SECONDS
    while True:
        try:
            ads = [ClassAd(machine.ad) for machine in await read_machines(collector)]
        except OUTAGES:
            return  # the job can wait for an answer as well as its owner can
        if any(ad.boolean(HAS_CHECKPOINTING) for ad in ads):
            return
        if all(HAS_CHECKPOINTING in ad for ad in ads) or time.monotonic() > deadline:
            raise RequestError(_no_checkpointing_message(ads))
        await asyncio.sleep(_POLL_SECONDS)


def _no_checkpointing_message(ads: Sequence[ClassAd]) -> str:
    machines = {
        ad.string(NO_CHECKPOINTING_REASON, "it has not said why"): ad.string("Machine")
        for ad in ads
    }
    reasons = [
        f"  {machine}: {reason[:_MAX_REASON_CHARACTERS]}" for reason, machine in machines.items()
    ]
    return "\n".join(
        [
            "No machine can run the standard universe:",
            *(reasons[:_REASONS_SHOWN] or ["  the pool has no machines just now"]),
            "Use the vanilla universe, and let the program save its own state: see "
            "checkpoint_exit_code and transfer_checkpoint_files. Nothing was queued.",
        ]
    )
