"""What a machine writes in its ad, heartbeat and reports harms no daemon."""

import json
import random

import msgspec
import pytest
from structlog.testing import capture_logs
from support.negotiating import SimulatedPool

from kuntur.scheduler.event_stream import StreamEntry
from kuntur.scheduler.negotiator import ads
from kuntur.scheduler.negotiator.faults import update_machine
from kuntur.scheduler.schedd.jobs import Attempt, AttemptState, Job, QueuedCluster
from kuntur.scheduler.schedd.lifecycle import events
from kuntur.scheduler.schedd.lifecycle.log_entries import job_entries
from kuntur.scheduler.schedd.lifecycle.table import decide
from kuntur.scheduler.shadow.event_logs.pending import texts_of
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.collector.machines import (
    MAX_HEARTBEAT_CHARACTERS,
    BacklogRequest,
    Heartbeat,
    parse_heartbeat,
)
from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.eventlog.render import STYLES, render
from kuntur.shared.ipc.packing import pack
from kuntur.shared.protocol.reports import Ended
from kuntur.worker.startd.resources.slots import attributes_that_fit, evaluated_claim_attributes

ODD_TEXTS = ['real("INF")', 'real("NaN")', "1e30", "-1e30", "9223372036854775807", "-1", "0"]
ODD_TEXTS += ['""', literal("x" * 5000), "{1}", "[a = 1]", "error", "true", "not valid ("]
ODD_NUMBERS = [0, -1, 2**53, -(2**63), 2**64 - 1, 1e12, float("nan"), float("inf")]
SLOT = {
    "Name": '"slot1@odd"',
    "State": '"Unclaimed"',
    "PartitionableSlot": "true",
    "Cpus": "4",
    "Memory": "4096",
    "Disk": "1000000",
    "GPUs": "1",
    "MachineResources": '"Cpus Memory Disk GPUs"',
    "Requirements": "true",
    "Rank": "TARGET.RequestCpus",
}
TENANT = SLOT | {"Name": '"slot1_1@odd"', "State": '"Claimed"', "PartitionableSlot": "false"}
TENANT |= {"RemoteUser": '"bob@d"', "RemoteScheddName": '"s"', "KunturAttempt": "1"}
OTHER_NAMES = ["TotalCpus", "TotalSlotCpus", "SlotID", "ParentSlotId", "DynamicSlot", "JobStart"]
OTHER_NAMES += ["CurrentRank", "JobRetirementEnd", "AccountingGroup", "ConcurrencyLimits"]
OTHER_NAMES += ["AssignedGPUs", "AvailableGPUs", "SlotWeight"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_the_negotiator_takes_any_value_in_a_machines_ad(seed):
    chance, pool = random.Random(seed), SimulatedPool()
    negotiation = pool.negotiation
    pool.submit("ann", 10**6, Rank="TARGET.Memory", ConcurrencyLimits="TARGET.Name")
    pool.submit("cy", 10**6, cpus=8, RequestGPUs="1")
    demand = {"s": {name: pool._demand(jobs) for name, jobs in pool.jobs.items()}}

    def odd(ad):
        names = chance.sample([*TENANT, *OTHER_NAMES], 2)
        return ad | {name: chance.choice(ODD_TEXTS) for name in names}

    with capture_logs() as logged:
        for beat in range(150):
            pool.now += 700
            sizes = (chance.choice(ODD_NUMBERS[:5]) for _ in range(2))
            appetites = [BacklogRequest("s", "0", "slot1@odd", *sizes)]
            heartbeat = Heartbeat("i", beat, beat, [odd(SLOT), odd(TENANT)], {}, appetites)
            negotiation.machines.update("odd", heartbeat, odd({}))
            negotiation.begin_interval(demand, pool.now)
            offers = negotiation.make_offers(pool.now)
            rest = negotiation.review_backlogs(pool.now), negotiation.plan_reservations(pool.now)
            assert pack(msgspec.to_builtins([offers, rest]))
    assert not logged


def test_a_machine_whose_ad_sets_off_a_bug_is_dropped(monkeypatch):
    pool, read = SimulatedPool(), ads._parse_slot
    good, bad = pool.add_machine(2), pool.add_machine(4)
    monkeypatch.setattr(ads, "_parse_slot", lambda own, ad: 1 / 0 if "Bug" in ad else read(own, ad))
    with capture_logs() as logged:
        heartbeat = Heartbeat("i", 9, 9, bad.slots(), {})
        update_machine(pool.negotiation.pool, bad.name, heartbeat, {"Bug": "true"})
    assert [(each["event"], each["machine"]) for each in logged] == [("internal_error", bad.name)]
    jobs = pool.submit("ann", 6)
    pool.run()
    assert (jobs.running, len(good.running)) == (2, 2)


@pytest.mark.parametrize("odd", [{"beat": 10**30}, {"incarnation": "\ud800"}, {"slots": [1]}])
def test_a_heartbeat_that_no_message_could_repeat_is_ignored(odd):
    plain = msgspec.to_builtins(Heartbeat("i", 1, 1, [SLOT], {}))
    assert parse_heartbeat("m", json.dumps(plain))
    assert parse_heartbeat("m", json.dumps(plain | odd)) is None


def test_any_report_that_is_accepted_can_be_stored_and_logged():
    chance, accepted = random.Random(1), 0
    shared = {"JobStatus": "1", "RequestGPUs": "1", "JobMachineAttrs": '"Odd"'}
    attempt = Attempt(1, "m", "i", "slot1@m", AttemptState.OFFERED)

    def number(usual=1):
        return chance.choice(ODD_NUMBERS) if chance.random() < 0.15 else usual

    def text():
        return chance.choice(["", "slot1@m", "\udcff\n...\n", "x" * 4000])

    for _ in range(600):
        given = {name: number() for name in ("Cpus", "Memory", "Disk", "GPUs", text())}
        start = {"time": number(), "slot": text(), "scratch": text(), "provisioned": given}
        start |= {"assigned": {"GPUs": [text()] * 100}, "recorded": {"Odd": number(text() * 100)}}
        usage = {name: number() for name in ("seconds", "user_cpu", "disk_kib", "input_bytes")}
        plain = {"attempt": 1, "outcome": chance.choice(["exited", "evicted", "failed", "broken"])}
        plain |= {"start": start, "usage": usage, "reason": text()}
        plain["exit"] = {"code": number(), "signal": number(None)}
        plain["hold"] = {"code": number(34), "subcode": number(102), "reason": text()}
        try:
            report = msgspec.convert(plain, Ended)
        except msgspec.ValidationError:
            continue
        accepted += 1
        job = Job(QueuedCluster(1, ClassAd(shared)), 0, {}, attempt=attempt)
        change = decide(job, events.AttemptFinished(report, 3), 1e9)
        assert len(pack(change.ad.own())) < 2**16
        for entry in job_entries(job, change.events, 1e9):
            event = StreamEntry.from_fields(entry.to_fields()).event
            assert pack(event.details)
            assert all(render(event, style) for style in STYLES)
    assert accepted > 100


@pytest.mark.parametrize("style", STYLES)
def test_an_event_that_cannot_be_rendered_keeps_its_exit_code(style):
    whole = {"TerminatedNormally": True, "ReturnValue": 7}
    event = Event(EventType.JOB_TERMINATED, 1, 0, 1e9, whole | {"TotalRemoteUserCpu": "many"})
    assert list(texts_of(event, style)) == [render(event._replace(details=whole), style)]


def test_an_infinite_total_that_an_earlier_release_stored_is_logged_as_zero():
    event = Event(EventType.JOB_TERMINATED, 1, 0, 1e9, {"TotalRemoteUserCpu": float("inf")})
    stored = StreamEntry(event, "ann", ()).to_fields()
    assert b"Usr 0 00:00:00" in render(StreamEntry.from_fields(stored).event)


@pytest.mark.parametrize("cores", [1, 64, 1024])
@pytest.mark.parametrize("length", [100, 1000, 800_000])
def test_jobs_cannot_make_their_machines_heartbeat_too_large(cores, length):
    machine, long = ClassAd({"TotalCpus": str(cores)}), literal("\N{SNOWMAN}" * length)
    copied = attributes_that_fit({"Long": long, "Longer": long, "Short": '"kept"'}, machine)
    slot = copied | evaluated_claim_attributes(ClassAd({"ConcurrencyLimits": long}), machine, 0)
    assert slot["Short"] == '"kept"'
    assert len(json.dumps([slot] * cores)) < MAX_HEARTBEAT_CHARACTERS / 2
