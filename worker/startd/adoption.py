"""Taking over what an earlier startd left: running jobs, unconfirmed results and sandboxes."""

from collections.abc import Iterator
from typing import NamedTuple

import structlog

from ...shared.agent.client import Agent, Agents
from ...shared.agent.types import HeldJob
from ...shared.classad import ClassAd
from ...shared.daemon.faults import report_fault
from ...shared.directory import own_account
from ..staging import helper_of
from ..starter import sandbox
from ..starter.assignment import Note
from .attempts import Attempts

log = structlog.get_logger()


class _Found(NamedTuple):
    agent: Agent
    held: HeldJob
    note: Note


async def adopt(agents: Agents, attempts: Attempts, sandboxes: sandbox.Sandboxes) -> None:
    # Asking its own user's agent starts it, so that the first job need not wait for that.
    known = {agents.for_user(own_account()), *agents.existing()}
    found = [(agent, held) for agent in known for held in await agent.jobs()]
    # A job that has ended may have passed its slot and its cgroup on to a later one.
    jobs = sorted(_noted(found), key=lambda job: (job.held.exit is None, job.note.start.time))
    last_in_cgroup = {job.note.cgroup: job for job in jobs}
    for job in jobs:
        if last_in_cgroup[job.note.cgroup] is not job:
            job.note.cgroup = ""
        try:
            _adopt_job(*job, attempts)
        except Exception as error:
            # Its schedd finds it missing, and matches it again.
            report_fault(error, attempt=job.note.assignment.attempt)
            job.agent.forget(job.held.key)
    for agent, held in found:
        if (served := helper_of(held.key)) and not attempts.get(*served):
            agent.forget(held.key)
    adopted = attempts.unconfirmed()
    attempts.warden.sweep(adopted)
    strays = sandboxes.strays({starter.assignment.scratch for starter in adopted})
    attempts.spawn(sweep(agents, strays))


def _noted(found: list[tuple[Agent, HeldJob]]) -> Iterator[_Found]:
    for agent, held in found:
        if helper_of(held.key):
            continue
        if note := Note.from_bytes(held.note):
            yield _Found(agent, held, note)
        else:
            log.warning("job_not_adopted", key=held.key, error="its note cannot be read")
            agent.forget(held.key)


def _adopt_job(agent: Agent, held: HeldJob, note: Note, attempts: Attempts) -> None:
    assignment, job = note.assignment, ClassAd(note.job)
    for earlier in [s for s in attempts if s.assignment.claim.name == assignment.claim.name]:
        attempts.free_slot(earlier)
    starter = attempts.begin(assignment, job, agent, held.lease or 0.0, note)
    with starter.fault_boundary():
        starter.resume_from(held)
    job_id = f"{job.integer('ClusterId')}.{job.integer('ProcId')}"
    log.info("attempt_adopted", job=job_id, schedd=assignment.schedd, attempt=assignment.attempt)


async def sweep(agents: Agents, strays: list[str]) -> None:
    for path in strays:
        await sandbox.remove(agents.for_user(await sandbox.owner_of(path)), path)
