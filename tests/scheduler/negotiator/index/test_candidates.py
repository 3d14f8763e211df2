"""The index must choose what a look at every slot would."""

import random

import pytest
from support.negotiating import REQUIREMENTS, policy_of

from kuntur.scheduler.negotiator.index.slot_sets import BitSlices, numbers_in
from kuntur.scheduler.negotiator.negotiation import Negotiation
from kuntur.scheduler.negotiator.policy import rank_value
from kuntur.scheduler.negotiator.pool import PoolState
from kuntur.scheduler.negotiator.resource_requests import ResourceRequest
from kuntur.shared.classad import ClassAd
from kuntur.shared.classad.limits import MAX_NESTING
from kuntur.shared.collector.machines import Heartbeat
from kuntur.shared.collector.schedds import Demand
from kuntur.shared.matching.fit import RESOURCES, fit
from kuntur.shared.protocol.matching import Grants

# None leaves the attribute out.
MACHINES = {
    "Requirements": ["true", "START", "START", "TARGET.RequestMemory < Memory / 2"],
    "Start": [
        "true",
        "Team =?= Lab",
        "Load < 0.5 || TARGET.Team == 1",
        "TARGET.Fond",
        'TARGET[strcat("Te", "am")] =?= 1 || MY[strcat("Lo", "ad")] < 0.5',
    ],
    "Rank": ["0", "0", "Team =?= MY.Lab", "-RequestCpus"],
    "Lab": ["1", "2", None],
    "Team": [None, None, None, "2"],
    "Speed": ["1", "2.5", "-3", "1e300", '"fast"', "Cpus * 2", "TARGET.Team", None],
    "MemoryUsage": [None, None, None, "3000"],
    "MachineResources": ['"Cpus Memory Disk GPUs"'],
}
SLOTS = {
    "Cpus": ["1", "4", "7", "16"],
    "Memory": ["1000", "4096", "30000"],
    "Disk": ["5000", "100000000"],
    "GPUs": ["0", "0", "2"],
    "Load": ["0.1", "0.9"],
    "State": ['"Unclaimed"'] * 5 + ['"Owner"'],
    "PartitionableSlot": ["true", "true", None],
}
JOBS = {
    "Requirements": [
        REQUIREMENTS,
        "TARGET.Memory >= Floor && Lab =!= 1",
        "Memory > 3000 && (Speed > 1 || Cpus == 4)",
        "TARGET.Lab == Team",
        'TARGET[strcat("La", "b")] =?= 1',
        'eval(strcat("Cpus > ", "Team"))',
        " && ".join(["Cpus < 8"] * 30),
        "((",
        None,
    ],
    "Rank": [
        "0",
        "Memory",
        "TARGET.Cpus",
        "Speed",
        "-Memory",
        "Lab == Team",
        "(TARGET).Load",
        None,
    ],
    "RequestCpus": ["1", "2", "2.5", "TARGET.Cpus", 'TARGET[toLower("Lab")]', None],
    "RequestMemory": ["100", "2000", "MemoryUsage ?: 500", "1e400"],
    "RequestDisk": ["1", "6000"],
    "RequestGPUs": [None, None, "0", "1"],
    "Floor": ["4096", "Lab * 1000", "undefined", None],
    "Team": ["1", "2", None],
    "Fond": ["true", "TARGET.Speed > 1", None],
}


POLICIES = [
    policy_of(f"NEGOTIATOR_PRE_JOB_RANK = {rank}")
    for rank in ("", "MY.Lab =?= TARGET.Team", "Speed", 'MY[toLower("Lab")] =?= Team')
]
FREE = {"State": '"Unclaimed"', "Cpus": "1", "Memory": "1", "Disk": "1"}
DEMAND = Demand("u@d", 0, (1, 0), 1, (1, 1), {}, False)


def drawn(choices, chance):
    picked = {name: chance.choice(texts) for name, texts in choices.items()}
    return {name: text for name, text in picked.items() if text}


def drawn_demand(chance):
    return {
        str(n): Demand(f"u{n % 3}@d", 0, (n, 0), 2, (1, 1), drawn(JOBS, chance), False)
        for n in range(30)
    }


def ranks(job, slot, ranking):
    before, after = (rank.evaluate(slot, job) if rank else 0 for rank in ranking)
    values = before, job.evaluate("Rank", slot), slot.evaluate("Rank", job), after
    return tuple(map(rank_value, values))


def preference(job, slot, ranking):
    return *ranks(job, slot.ad, ranking), -slot.stamp


def change_a_machine(machines, chance):
    name = f"m{chance.randrange(25)}"
    if chance.random() < 0.1:
        machines.remove(name)
        return
    slots = [{"Name": f'"slot{n}"', **drawn(SLOTS, chance)} for n in range(chance.randrange(3))]
    is_new = name not in machines.by_name or chance.random() < 0.3
    machines.update(
        name, Heartbeat("i", 1, 1, slots, {}), drawn(MACHINES, chance) if is_new else None
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_candidates_are_the_slots_that_fit_from_best_to_worst(seed):
    chance = random.Random(seed)
    pool = PoolState(chance.choice(POLICIES), {})
    pool.requests.update("s", drawn_demand(chance))
    found_some = 0
    for step in range(200):
        if step == 150:
            pool.configure(chance.choice(POLICIES))
        change_a_machine(pool.machines, chance)
        request = chance.choice(list(pool.requests))
        fitting = [(s, fit(request.ad, s.ad)) for s in pool.machines.free.newest_first()]
        fitting = [(slot, claim) for slot, claim in fitting if claim]
        fitting.sort(
            key=lambda pair: preference(request.ad, pair[0], pool.policy.ranking), reverse=True
        )
        found = [each[:2] for each in pool.candidates(request).in_order(0, 0) if each.claim]
        assert found == fitting, request.ad
        if found:
            found_some += 1
            pool.machines.free.cut([found[0][0]], found[0][1])
    assert found_some > 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_cycles_leave_no_job_that_a_free_slot_suits_as_machines_and_offers_come_and_go(seed):
    chance = random.Random(seed)
    negotiation = Negotiation(1, chance.choice(POLICIES), {})
    negotiation.requests.update("s", drawn_demand(chance))
    unanswered, made = [], 0
    for _ in range(100):
        change_a_machine(negotiation.machines, chance)
        declined, unanswered = unanswered[::4], [o for n, o in enumerate(unanswered) if n % 4]
        negotiation.take_grants("s", Grants(1, [], declined, {}, {}, (1, 1)), 0)
        while by_schedd := negotiation.make_offers(0):
            unanswered += [offer.id for offer in by_schedd["s"].offers]
            made += len(by_schedd["s"].offers)
        for request in negotiation.requests:
            suitable = [
                s for s in negotiation.machines.free.newest_first() if fit(request.ad, s.ad)
            ]
            assert not (request.unmet and suitable), request.ad
    assert made > 50


def add_like_machines(machines, chance):
    """Three kinds of machine, of which there are enough for matches in bulk."""
    for kind in range(3):
        machine, slot = drawn(MACHINES, chance), drawn(SLOTS, chance) | {"State": '"Unclaimed"'}
        for name in (f"m{kind}.{n}" for n in range(10)):
            own = slot | {"Name": '"slot1"', "Cpus": chance.choice((slot["Cpus"], "4"))}
            machines.update(name, Heartbeat("i", 1, 1, [own], {}), machine)


@pytest.mark.slow
@pytest.mark.parametrize("tie_break", ["Cpus", "-Cpus", "Cpus % 3", ""])
def test_each_match_made_in_bulk_has_a_slot_that_would_be_best_one_at_a_time(tie_break):
    policy, in_bulk = policy_of(f"NEGOTIATOR_POST_JOB_RANK = {tie_break}"), 0
    for seed in range(15):
        chance, negotiation = random.Random(seed), Negotiation(1, policy, {})
        add_like_machines(negotiation.machines, chance)
        jobs = {str(n): drawn(JOBS, chance) for n in range(8)}
        demand = {
            n: Demand(f"u{int(n) % 2}@d", 0, (1, 0), 15, (1, 1), jobs[n], False) for n in jobs
        }
        negotiation.requests.update("s", demand)
        model = {slot.machine.name: slot.ad for slot in negotiation.machines.free.newest_first()}
        while by_schedd := negotiation.make_offers(0):
            for offer in by_schedd["s"].offers:
                job = ClassAd(jobs[offer.autocluster])
                claim = negotiation.machines.pending_matches[offer.id].claim
                assert claim == fit(job, model[offer.machine]), (seed, job)
                best = max(ranks(job, ad, policy.ranking) for ad in model.values() if fit(job, ad))
                assert ranks(job, model[offer.machine], policy.ranking) == best, (seed, job)
                ad = model.pop(offer.machine)
                left = {name: str(ad.integer(name) - amount) for name, amount in claim.items()}
                if all(int(left[name]) > 0 for name in RESOURCES):
                    model[offer.machine] = ClassAd(left, ad)
        for request in negotiation.requests:
            assert not (request.unmet and any(fit(request.ad, ad) for ad in model.values())), seed
        turns = negotiation.machines.free.stamp - len(negotiation.machines.by_name)
        in_bulk += len(negotiation.machines.pending_matches) - turns
    assert in_bulk > 50 or tie_break == "-Cpus"


def like_slots(count, requirements="true"):
    pool = PoolState(policy_of(), {})
    slots = [{"Name": f'"s{n}"', **FREE} for n in range(count)]
    pool.machines.update("m", Heartbeat("i", 1, 1, slots, {}), {"Requirements": requirements})
    return pool


def suitable_names(pool, **job):
    candidates = pool.candidates(
        ResourceRequest("s", "g", DEMAND, ClassAd({"Requirements": "true", **job}))
    )
    return [each.slot.name for each in candidates.in_order(0, 0) if each.claim]


def test_a_random_rank_is_drawn_for_each_slot():
    pool = like_slots(50)
    in_order, shuffled = suitable_names(pool), suitable_names(pool, Rank="random()")
    assert shuffled != in_order
    assert sorted(shuffled) == sorted(in_order)


@pytest.mark.parametrize(
    "job",
    [{"RequestGPUs": "1"}, {"Requirements": "countMatches(MY.RequireGPUs, AvailableGPUs) > 0"}],
)
def test_slots_differ_by_an_attribute_that_hides_the_jobs_from_their_devices(job):
    pool = PoolState(policy_of(), {})
    slots = [{"Name": f'"s{need}"', "Need": str(need), **FREE} for need in (9, 7)]
    machine = {"Requirements": "true", "GPUs": "1", "AvailableGPUs": "{[Capability = 8]}"}
    pool.machines.update("m", Heartbeat("i", 1, 1, slots, {}), machine)
    assert suitable_names(pool, RequireGPUs="Capability > Need", Need="0", **job) == ["s7"]


def test_requirements_nested_to_the_limit_are_judged_like_any_others():
    # Written out again, the number becomes a call, which is one level too many.
    deep = "(" * (MAX_NESTING - 2) + "1e400" + ")" * (MAX_NESTING - 2)
    assert suitable_names(like_slots(1), Requirements=f"Memory < {deep}") == ["s0"]


def test_a_slot_whose_time_has_passed_is_not_offered_on_an_old_answer(monkeypatch):
    pool = like_slots(1, "time() < 100")
    candidates = pool.candidates(
        ResourceRequest("s", "g", DEMAND, ClassAd({"Requirements": "true"}))
    )
    for now, suits in ((99, True), (100, False)):
        monkeypatch.setattr("time.time", lambda now=now: now)
        assert any(each.claim for each in candidates.in_order(0, 0)) == suits


def test_bit_slices_answer_as_their_numbers_would():
    chance, slices, values = random.Random(1), BitSlices(), [0] * 70
    for _ in range(300):
        number, new = chance.randrange(70), chance.getrandbits(chance.choice((2, 6, 40)))
        slices.change(1 << number, values[number], new)
        values[number] = new
        some = chance.getrandbits(70)
        amount = chance.randint(0, min(values[n] for n in numbers_in(some)))
        if chance.random() < 0.3:
            slices.subtract(some, amount)
            values = [value - amount * (some >> n & 1) for n, value in enumerate(values)]
        elif chance.random() < 0.3:
            slices.assign(some, new)
            values = [new if some >> n & 1 else value for n, value in enumerate(values)]
        count = chance.randint(1, 70)
        in_order = sorted(values[n] for n in numbers_in(some))
        assert sorted(values[n] for n in set(slices.first(some, count))) == in_order[:count]
        least, some = chance.choice(values) + chance.randint(0, 1) or 1, chance.getrandbits(70)
        assert set(numbers_in(slices.at_least(least))) == {
            number for number, value in enumerate(values) if value >= least
        }
        for extreme, slots in ((max, slices.highest(some)), (min, slices.lowest(some))):
            value = extreme(values[number] for number in numbers_in(some))
            assert set(numbers_in(slots)) == {n for n in numbers_in(some) if values[n] == value}
