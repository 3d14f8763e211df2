from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.negotiating import policy_of

from kuntur.scheduler.negotiator.negotiation import Negotiation
from kuntur.shared.collector.machines import Heartbeat, HeldAttempts
from kuntur.shared.collector.schedds import Demand
from kuntur.shared.protocol.matching import Grant, Grants

POLICY = policy_of()


def heartbeat(name, cpus, memory=4096, mark=0, incarnation="i"):
    slot = {"Name": f'"slot1@{name}"', "Cpus": str(cpus), "Memory": str(memory)}
    return Heartbeat(incarnation, 1, 1, [slot], {"s": HeldAttempts(mark, [])})


def pool(start="true", **machines):
    negotiation = Negotiation(1, POLICY, {})
    ad = {"State": '"Unclaimed"', "PartitionableSlot": "true", "Disk": "99999"}
    for name, sizes in machines.items():
        negotiation.machines.update(name, heartbeat(name, *sizes), ad | {"Requirements": start})
    return negotiation


def request(negotiation, group, waiting, user="ann", priority=0, **ad):
    demand = Demand(user, priority, (1, 0), waiting, (1, 1), {"Requirements": "true", **ad}, False)
    negotiation.requests.update("s", {group: demand})


def offers(negotiation, now=0):
    made = negotiation.make_offers(now)
    return made["s"].offers if made else []


def test_both_sides_must_agree_and_a_job_that_matches_nothing_blocks_no_other():
    negotiation = pool(start="Size < 10", m=[4])
    request(negotiation, "picky", 5, priority=9, Size="1", Requirements="Memory > 99999")
    request(negotiation, "unwelcome", 5, priority=9, Size="11")
    request(negotiation, "plain", 2, Size="1")
    assert [offer.autocluster for offer in offers(negotiation)] == ["plain", "plain"]
    assert "size" in negotiation.machines.significant.names


def test_a_machine_whose_policy_reads_thousands_of_attributes_does_not_silence_the_others():
    negotiation = pool(start=" || ".join(f"A{n}" for n in range(2000)), m=[4])
    negotiation.machines.update("other", heartbeat("other", 4), {"Requirements": "Size < 10"})
    assert "size" in negotiation.machines.significant.names
    assert "a0" not in negotiation.machines.significant.names


def test_rank_chooses_among_the_slots_that_fit():
    negotiation = pool(small=[1, 1024], large=[1, 8192], middle=[1, 2048])
    request(negotiation, "g", 2, Rank="Memory")
    assert [offer.machine for offer in offers(negotiation)] == ["large", "middle"]


def test_priority_orders_one_users_jobs_and_users_take_turns():
    negotiation = pool(m=[4])
    request(negotiation, "low", 9)
    request(negotiation, "high", 1, priority=1)
    request(negotiation, "bobs", 9, user="bob")
    assert Counter(offer.autocluster for offer in offers(negotiation)) == {
        "high": 1,
        "low": 1,
        "bobs": 2,
    }


def test_a_granted_slot_stays_set_aside_until_a_heartbeat_has_seen_the_match():
    negotiation = pool(m=[1])
    request(negotiation, "g", 5)
    [offer] = offers(negotiation)
    answer = Grants(1, [Grant(offer.id, 7, 1, 0, {})], [], {1: {}}, {"g": 4}, (1, 2))
    [match] = negotiation.take_grants("s", answer, 0)["m"].matches
    assert match.attempt == 7
    assert negotiation.take_grants("s", answer, 0) == {}
    negotiation.machines.update("m", heartbeat("m", 1, mark=6))
    assert offers(negotiation) == []
    negotiation.machines.update("m", heartbeat("m", 1, mark=7))
    assert len(offers(negotiation)) == 1


def test_an_offer_that_is_never_answered_is_made_again():
    negotiation = pool(m=[1])
    request(negotiation, "g", 1)
    assert len(offers(negotiation)) == 1
    negotiation.expire(5)
    assert offers(negotiation, 5) == []
    negotiation.expire(11)
    assert len(offers(negotiation, 11)) == 1


def test_a_machine_that_never_gets_its_match_is_not_soon_offered_again():
    negotiation = pool(m=[1])
    request(negotiation, "g", 5)
    [offer] = offers(negotiation)
    answer = Grants(1, [Grant(offer.id, 7, 1, 0, {})], [], {1: {}}, {"g": 4}, (1, 2))
    negotiation.take_grants("s", answer, 0)
    negotiation.machines.update("m", heartbeat("m", 1))
    negotiation.expire(120)
    assert offers(negotiation, 120) == []
    negotiation.expire(3600)
    assert len(offers(negotiation, 3600)) == 1


def test_only_the_schedd_that_got_an_offer_can_take_it():
    negotiation = pool(m=[1])
    request(negotiation, "g", 1)
    [offer] = offers(negotiation)
    answer = Grants(1, [Grant(offer.id, 7, 1, 0, {})], [], {1: {}}, {}, (1, 2))
    assert negotiation.take_grants("intruder", answer, 0) == {}


@pytest.mark.slow
@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.integers(1, 8), min_size=1, max_size=4),
    st.lists(st.tuples(st.integers(1, 5), st.integers(1, 6)), max_size=5),
)
def test_a_cycle_never_overfills_a_machine_and_leaves_no_job_that_would_fit(machines, groups):
    free = {f"m{number}": cpus for number, cpus in enumerate(machines)}
    negotiation = pool(**{name: [cpus] for name, cpus in free.items()})
    waiting = {}
    for number, (cpus, count) in enumerate(groups):
        request(negotiation, str(number), count, user=f"u{number % 2}", RequestCpus=str(cpus))
        waiting[number] = count
    for offer in offers(negotiation):
        free[offer.machine] -= groups[int(offer.autocluster)][0]
        waiting[int(offer.autocluster)] -= 1
    assert min([*free.values(), *waiting.values()]) >= 0
    assert all(groups[n][0] > max(free.values()) for n, count in waiting.items() if count)


def test_offers_outlast_their_time_only_while_the_schedd_is_working_up_to_them():
    negotiation = pool(m=[3])
    request(negotiation, "g", 3)
    lost, answered, queued = offers(negotiation)
    answer = Grants(1, [Grant(answered.id, 7, 1, 0, {})], [], {1: {}}, {"g": 2}, (1, 2))
    negotiation.take_grants("s", answer, 15)
    negotiation.expire(20)
    assert lost.id not in negotiation.machines.pending_matches
    assert queued.id in negotiation.machines.pending_matches
    negotiation.expire(30)
    assert list(negotiation.machines.pending_matches) == [answered.id]
