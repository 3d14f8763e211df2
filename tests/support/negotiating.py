"""The real negotiator's logic among simulated machines and schedds, on a simulated clock."""

import heapq
import itertools
import math
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from kuntur.scheduler.negotiator.negotiation import Negotiation
from kuntur.scheduler.negotiator.policy import NegotiatorPolicy
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.collector.machines import Heartbeat, HeldAttempts
from kuntur.shared.collector.schedds import Demand
from kuntur.shared.config import load_config
from kuntur.shared.matching.fit import fit
from kuntur.shared.protocol.matching import Grant, Grants

REQUIREMENTS = "(TARGET.Disk >= RequestDisk) && (TARGET.Memory >= RequestMemory)"


def config_of(*lines):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "pool.config")
        file.write_text("".join(f"{line}\n" for line in lines))
        config = load_config(file, subsystem="NEGOTIATOR", environ={})
        config.check()
        return config


def policy_of(*lines):
    return NegotiatorPolicy.read(config_of(*lines))


@dataclass(eq=False)
class Jobs:
    name: str
    submitter: str
    schedd: str
    ad: ClassAd
    waiting: int
    seconds: object  # a number, or a function that draws one
    running: int = 0
    started: int = 0
    evicted: list = field(default_factory=list)  # how long each had run


@dataclass(eq=False)
class Running:
    jobs: Jobs
    machine: "Machine"
    claim: dict
    limits: dict
    start: float
    slot: dict


@dataclass(eq=False)
class Machine:
    name: str
    ad: ClassAd
    free: dict
    is_static: bool
    retirement: int
    running: dict = field(default_factory=dict)

    def free_slot(self):
        sizes = {name: str(amount) for name, amount in self.free.items()}
        kind = {} if self.is_static else {"PartitionableSlot": "true"}
        return {"Name": f'"slot1@{self.name}"', "State": '"Unclaimed"', **kind, **sizes}

    def slots(self):
        free = [] if self.is_static and self.running else [self.free_slot()]
        return free + [each.slot for each in self.running.values()]


class SimulatedPool:
    def __init__(self, *config_lines, interval=5):
        self.now = 1_000_000.0
        self.interval = interval
        self.policy = policy_of(*config_lines)
        self.negotiation = Negotiation(1, self.policy, {})
        self.machines = {}
        self.jobs = {}
        self.silent = set()  # schedds that do not answer
        self.cores = Counter()  # in use, by submitter
        self.core_seconds = Counter()
        self.wasted = 0.0  # core-seconds lost to preemption
        self.limits = {}  # by schedd
        self._attempts = itertools.count(1)
        self._mark = 0
        self._versions = itertools.count(1)
        self._ends = []
        self._next_review = self.now

    @property
    def accountant(self):
        return self.negotiation.pool.accountant

    def add_machine(self, cpus, memory=None, static=False, retirement=0, more=(), **ad):
        name = f"m{len(self.machines)}"
        size = {"Cpus": cpus, "Memory": memory or 2048 * cpus, "Disk": 10**8 + len(self.machines)}
        size.update(more)
        fixed = {"Requirements": "true", "Rank": "0", "TotalCpus": str(cpus), "SlotID": "1"}
        fixed["MachineResources"] = literal(" ".join(size))
        machine = self.machines[name] = Machine(name, ClassAd(fixed | ad), size, static, retirement)
        self._advertise(machine, machine.ad.own())
        return machine

    def submit(self, user, count, cpus=1, memory=128, seconds=math.inf, schedd="s", **ad):
        requests = {"RequestCpus": str(cpus), "RequestMemory": str(memory), "RequestDisk": "1024"}
        job = ClassAd({"Requirements": REQUIREMENTS, **requests, **ad})
        jobs = Jobs(str(len(self.jobs)), f"{user}@d", schedd, job, count, seconds)
        self.jobs[jobs.name] = jobs
        self.limits.setdefault(schedd, Counter())
        self.announce(jobs)
        return jobs

    def announce(self, jobs):
        self.negotiation.requests.update(jobs.schedd, {jobs.name: self._demand(jobs)})

    def edit(self, edit, user, value=0):
        self.accountant.edit(edit, f"{user}@d", value, self.now)

    def restart_negotiator(self):
        old = self.negotiation
        self.negotiation = Negotiation(old.epoch + 1, self.policy, old.pool.accountant.accounts)
        for machine in self.machines.values():
            self._advertise(machine, machine.ad.own())
        self._next_review = self.now

    def run(self, seconds=0):
        end = self.now + seconds
        self.match()
        while (due := min(self._next_review, *(e[0] for e in self._ends[:1]), math.inf)) <= end:
            self._pass_time(due)
            if due == self._next_review:
                self._review()
            elif (ended := heapq.heappop(self._ends))[1] in ended[2].running:
                self._end(*ended[1:])
            self.match()
        self._pass_time(end)

    def match(self):
        while by_schedd := self.negotiation.make_offers(self.now):
            for schedd, offers in by_schedd.items():
                self._answer(schedd, offers.offers)

    def _pass_time(self, until):
        for submitter, cores in self.cores.items():
            self.core_seconds[submitter] += cores * (until - self.now)
        self.now = until

    def _review(self):
        self._next_review += self.interval
        demand = {schedd: {} for schedd in self.limits}
        for jobs in self.jobs.values():
            if jobs.waiting and jobs.schedd not in self.silent:
                demand[jobs.schedd][jobs.name] = self._demand(jobs)
        self.negotiation.begin_interval(demand, self.now)
        self.match()
        for machine, request in self.negotiation.plan_reservations(self.now):
            victim = self._end(request.attempt, self.machines[machine])
            victim.jobs.evicted.append(self.now - victim.start)
            self.wasted += victim.claim["Cpus"] * (self.now - victim.start)
            victim.jobs.waiting += 1
            self.announce(victim.jobs)
        for schedd in self.negotiation.poll_schedds():
            self._answer(schedd, [])

    def _answer(self, schedd, offers):
        if schedd in self.silent:
            return
        grants = [Grant(offer.id, self._start(offer), 1, 0, {}) for offer in offers]
        waiting = {offer.autocluster: self.jobs[offer.autocluster].waiting for offer in offers}
        version, held = (1, next(self._versions)), dict(self.limits[schedd])
        answer = Grants(self.negotiation.epoch, grants, [], {}, waiting, version, held)
        for name in self.negotiation.take_grants(schedd, answer, self.now):
            self._advertise(self.machines[name])

    def _start(self, offer):
        jobs, machine = self.jobs[offer.autocluster], self.machines[offer.machine]
        claim = fit(jobs.ad, ClassAd(machine.free_slot(), machine.ad))
        assert claim and jobs.waiting, "the negotiator made an offer that cannot be taken"
        attempt = self._mark = next(self._attempts)
        slot = {
            "Name": f'"slot1@{machine.name}"' if machine.is_static else f'"slot1_{attempt}"',
            "State": '"Claimed"',
            "DynamicSlot": literal(not machine.is_static),
            "RemoteUser": literal(jobs.submitter),
            "RemoteScheddName": literal(jobs.schedd),
            "KunturAttempt": str(attempt),
            "JobStart": str(int(self.now)),
            "JobRetirementEnd": str(int(self.now) + machine.retirement),
            "CurrentRank": literal(machine.ad.real("Rank", target=jobs.ad)),
            "ConcurrencyLimits": jobs.ad.text("ConcurrencyLimits") or "undefined",
            **{name: str(amount) for name, amount in claim.items()},
        }
        running = Running(jobs, machine, claim, offer.limits or {}, self.now, slot)
        machine.running[attempt] = running
        jobs.waiting -= 1
        jobs.started += 1
        self._count(running, 1)
        seconds = jobs.seconds() if callable(jobs.seconds) else jobs.seconds
        heapq.heappush(self._ends, (self.now + seconds, attempt, machine))
        return attempt

    def _end(self, attempt, machine):
        running = machine.running.pop(attempt)
        self._count(running, -1)
        self._advertise(machine)
        if running.limits:
            self._answer(running.jobs.schedd, [])
        return running

    def _count(self, running, sign):
        running.jobs.running += sign
        self.cores[running.jobs.submitter] += sign * running.claim["Cpus"]
        for name, amount in running.claim.items():
            running.machine.free[name] -= sign * amount
        for name, count in running.limits.items():
            self.limits[running.jobs.schedd][name] += sign * count

    def _advertise(self, machine, ad=None):
        marks = {schedd: HeldAttempts(self._mark, []) for schedd in self.limits}
        self.negotiation.machines.update(
            machine.name, Heartbeat("i", 1, 1, machine.slots(), marks), ad
        )

    def _demand(self, jobs):
        version, first = (1, next(self._versions)), (int(jobs.name), 0)
        priority = jobs.ad.integer("JobPrio")
        return Demand(jobs.submitter, priority, first, jobs.waiting, version, jobs.ad.own(), False)
