"""What the schedd accepts into a job's ad. Clients are not trusted to have checked."""

import re
from collections.abc import Collection
from itertools import chain

from ....shared.classad import Attributes, ClassAd, ClassAdSyntaxError, Expr, parse
from ....shared.errors import KunturError
from ....shared.job import checkpoints, gangs, sweeps
from ....shared.job.attribute_types import has_type, type_error
from ....shared.job.cost import costly_attribute, too_costly
from ....shared.job.status import JobStatus, Universe
from ....shared.local.packing import packed_size

MAX_ATTRIBUTES = 2000
MAX_AD_BYTES = 2**21

# Only the schedd sets these.
IDENTITY = frozenset({"clusterid", "procid", "owner", "user", "globaljobid", "qdate", "mytype"})
IDENTITY |= {name.lower() for name in (checkpoints.NAME, checkpoints.BYTES, checkpoints.CHECKSUM)}
IDENTITY |= {name.lower() for name in sweeps.SCHEDDS_OWN}
_NOT_EDITABLE = IDENTITY | {"jobstatus", "jobuniverse", "targettype", "minhosts", "maxhosts"}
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


class RequestError(KunturError):
    pass


def expression(text: str, what: str) -> Expr:
    try:
        return parse(text)
    except ClassAdSyntaxError as error:
        raise RequestError(f"{what} is not a valid expression: {error}") from None


def check_attributes(attributes: Attributes) -> None:
    check_size(attributes.values())
    for name, text in attributes.items():
        if not _NAME.fullmatch(name):
            raise RequestError(f"{name!r} cannot be the name of an attribute.")
        expression(text, name)
        _check_type(name, text)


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
    """Of an ad's new attributes. A cost that depends on a machine or the time shows later."""
    formulas = [name for name, text in own.items() if not is_plain_literal(text)]
    # Twice, as a stall of a virtual machine can pass for the CPU time of a regular expression.
    if costly_attribute(ad, names=formulas) and (name := costly_attribute(ad, names=formulas)):
        raise RequestError(too_costly(name))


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


def check_gang(cluster: ClassAd, jobs: list[ClassAd]) -> None:
    """Of a cluster that has a parallel job, or whose own ad says so."""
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
