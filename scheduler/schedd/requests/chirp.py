"""Handles what a running job asks with Chirp: to read or set its attributes, or to add to its log.

A change is a `condor_qedit` by the job's owner. It comes from a machine, though, which must not get
to choose what the job runs or which files it touches.
"""

import errno
import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from ....shared.chirp.delayed import is_delayed_name
from ....shared.classad import ClassAd, references
from ....shared.daemon.faults import report_fault
from ....shared.errors import KunturError
from ....shared.eventlog.events import EventType
from ....shared.job import chirp
from ....shared.job.spooling import names_files
from ....shared.protocol.client.jobs import EditJobs, Selection
from ....shared.protocol.transfer import ChirpJob, ChirpReply
from ..jobs import Job
from ..lifecycle.events import AddToLog
from ..lifecycle.runs import notice_details
from ..options import ScheddOptions
from . import job_checks
from .actions import ActionHandlers
from .session import RequestError, Session

MAX_LOG_BYTES = 960  # HTCondor's readers cut the event's line at 1023, even within a character
_MAX_READ_CHARACTERS = 2**16

# Of the attributes that submit keys set, a job may change only these.
_ADJUSTABLE = re.compile(
    r"(next|max|retry)?request.*|periodic.*|onexit.*|allowed.*duration|leavejobinqueue|rank"
    r"|job(prio|batchname|description|maxretries|maxvacatetime)|imagesize|diskusage|deferral.*"
)
# No key sets these directly, but they too decide what runs, where, or on which files.
_DECISIVE = re.compile(
    r"args|env|javavmargs|containerimagefullpath|filesystemdomain|jobumask|outputnotice"
    r"|want(scratchfolder|remoteupdates|docker|container|ftoncheckpoint)|match_exp_.*|.*spool.*"
    r"|submit(_.*|directory|sources|options|clusterindex)|(original|rerunof)(cluster|proc)"
    r"|stageoutfinish|totalsubmitprocs|node|numnodes|gangsecret|parallellauncher|dag(_.*|manjobid|nodename)"
    r"|urlsecrets|aws.*|want(transferpluginmethods|dockerimage|sif|sandboximage)|interactivejob"
    r"|pythonenvironment.*|reuseresultsattrs|dataflow.*|queue(variables|values)|jobsubmitfile"
    r"|inputstamps|lateinputs|canary(procs|failedprocs|failure|state)|avoidmachines"
)


@cache
def _set_by_keys() -> frozenset[str]:
    from ....shared.submit.keys import KEYS  # slow to load

    names = (key.attribute.lower() for key in KEYS)
    return frozenset(name for name in names if not _ADJUSTABLE.fullmatch(name))


def _is_decisive(name: str) -> bool:
    return name.lower() in _set_by_keys() or bool(_DECISIVE.fullmatch(name.lower()))


def check_settable(job: ClassAd, name: str) -> None:
    """Refuse what decides what the job runs or touches, even through a formula or $$()."""
    formulas = [
        other
        for other, text in job.attributes().items()
        if not job_checks.is_plain_literal(text) and _is_decisive(other)
        if other.lower() != "requirements"  # it reads the requests
    ]
    read = set[str]().union(*references(job, formulas))
    for other, text in job.attributes().items():
        if "$$(" in text and names_files(other):
            read.update(re.findall(r"\w+", text.partition("$$(")[2].lower()))
    if _is_decisive(name) or name.lower() in read:
        raise RequestError(
            f"A job cannot set {name}, which decides how it runs or which files it uses. Its owner "
            "can, with condor_qedit."
        )


class _NoReplies:
    """Stands for the connection of a job's session, over which nothing is sent."""

    def write(self, data: bytes) -> None:
        pass

    async def drain(self) -> None:
        pass


@dataclass
class ChirpHandler:
    """Answers each request once what it changed, or read, has been stored."""

    actions: ActionHandlers
    options: Callable[[], ScheddOptions]
    spawn: Callable[[Coroutine[Any, Any, None]], object]

    def receive(self, request: ChirpJob, answer: Callable[[ChirpReply], None]) -> None:
        """The checks are made at once, so that their cost is charged to the job's owner."""
        reply = ChirpReply()
        try:
            job = self._job(request)
            if request.action == "get":
                reply.text = _read(job.ad, request.name)
            elif request.action == "ulog":
                text = request.text.encode(errors="replace")[:MAX_LOG_BYTES].decode(errors="ignore")
                self.actions.queue.apply(job, AddToLog(EventType.GENERIC, {"Info": text}))
            else:
                changes = {request.name: request.text}
                job_checks.check_edit(changes)
                check_settable(job.ad, request.name)
                job_checks.check_cost(ClassAd(changes, job.ad), changes)
                self.spawn(self._edit(job, request, answer))
                return
        except Exception as error:
            reply = self._refusal(request, error)
        self.actions.queue.journal.when_stored(partial(answer, reply))

    async def _edit(
        self, job: Job, request: ChirpJob, answer: Callable[[ChirpReply], None]
    ) -> None:
        session = Session(job.cluster.owner, _NoReplies(), self.options, is_job=True)
        edit, reply = EditJobs(Selection(jobs=[job.id]), {request.name: request.text}), ChirpReply()
        try:
            await self.actions.edit(session, edit)
        except Exception as error:
            reply = self._refusal(request, error)
        self.actions.queue.journal.when_stored(partial(answer, reply))

    def _job(self, request: ChirpJob) -> Job:
        if (job := self._running(request.attempt)) is None:
            raise RequestError("This run of the job is over.")
        is_delayed = request.action == "set_delayed" and is_delayed_name(request.name)
        if not (is_delayed or chirp.may_update(job.ad)):
            raise RequestError("This needs want_io_proxy = true in the submit file.")
        return job

    def _running(self, attempt: int) -> Job | None:
        """The job that has the attempt, or whose node has it."""
        index = self.actions.queue.index
        return index.find(job.id) if (job := index.attempts.get(attempt)) else None

    def _refusal(self, request: ChirpJob, error: Exception) -> ChirpReply:
        is_expected = isinstance(error, KunturError)
        reason = str(error) if is_expected else report_fault(error, attempt=request.attempt)
        job = self._running(request.attempt)
        if request.action == "set_delayed" and job and job.attempt:  # nobody waits for the answer
            notice = f"The delayed update of {request.name} was refused: {reason}"
            details = notice_details(notice, job.attempt.slot, "starter")
            self.actions.queue.apply(job, AddToLog(EventType.REMOTE_ERROR, details))
        return ChirpReply(errno.EACCES, reason)


def _read(job: ClassAd, name: str) -> str:
    text = job.text(name) or "undefined"
    if len(text) > _MAX_READ_CHARACTERS:
        raise RequestError(f"{name} has over {_MAX_READ_CHARACTERS} characters.")
    return "UNDEFINED" if text == "undefined" else text  # as HTCondor prints it
