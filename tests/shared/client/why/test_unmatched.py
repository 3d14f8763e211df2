"""Who is to blame when a job suits no machine, and whether the printed cure is one."""

import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.client.selection import expression
from kuntur.shared.client.why.explanation import CommandLines
from kuntur.shared.client.why.pool_view import PoolSlot
from kuntur.shared.client.why.unmatched import diagnose_unmatched
from kuntur.shared.job.ids import JobId, from_spans, to_spans
from kuntur.shared.matching.objections import could_ever_run, emptied_slot, objections


def machine(name, memory=4096, **more):
    """Full of other jobs just now."""
    sizes = {"TotalSlotCpus": "4", "TotalSlotMemory": str(memory), "TotalSlotDisk": "9999"}
    free = {"Cpus": "0", "Memory": "0", "Disk": "0", "PartitionableSlot": "true"}
    policy = {"Requirements": "START", "Start": "true", "KeyboardIdle": "5"}
    ad = ClassAd({"Machine": literal(name), **sizes, **free, **policy, **more})
    return PoolSlot(ad, emptied_slot(ad), "")


def diagnose(job, slots):
    by_slot = [(slot, objections(job, slot.empty)) for slot in slots]
    return diagnose_unmatched(job, by_slot, CommandLines.for_one(1))


def pasted(job, diagnosis):
    program, _, *words = shlex.split(diagnosis.suggestions[0].command)
    assert program == "condor_qedit"
    return ClassAd(dict(zip(words[::2], map(expression, words[1::2]), strict=True)), job)


@pytest.mark.parametrize(
    ("policy", "is_hopeless"),
    [
        ({"Start": "false"}, False),
        ({"Start": "KeyboardIdle > 900"}, False),
        ({"Start": 'IsNight || Owner == "bob"', "IsNight": "false"}, False),
        ({"Start": "RequestMemory < 100 * (time() % 2)"}, False),
        ({"Requirements": "false", "Draining": "true"}, False),
        ({"Start": 'KeyboardIdle > 900 && Owner == "bob"'}, True),
        ({"Start": 'Staff || Owner == "cy"', "Staff": 'Owner == "bob"'}, True),
        ({"Start": 'Owner == "bob"', "Requirements": "false", "Draining": "true"}, True),
    ],
)
def test_only_a_policy_about_the_job_itself_is_hopeless(policy, is_hopeless):
    job = ClassAd({"Owner": '"ann"', "Requirements": "true", "RequestMemory": "128"})
    diagnosis = diagnose(job, [machine("m", **policy)])
    assert (diagnosis and diagnosis.cause) == ("refused" if is_hopeless else None)


def test_the_most_on_offer_is_of_the_machines_that_suit_otherwise():
    job = ClassAd({"Requirements": 'Site == "north"', "RequestMemory": "9000"})
    slots = [machine("small", Site='"north"'), machine("large", 64000, Site='"south"')]
    diagnosis = diagnose(job, slots)
    assert diagnosis.facts["most"] == 4096 and "enough on large" in diagnosis.details[1]


@pytest.mark.parametrize(("asked", "cure"), [("GB", 4096), ("Wieght * 2", 600)])
def test_a_request_that_is_no_amount_is_mended_and_its_clause_kept(asked, cure):
    requirements = "TARGET.Memory >= RequestMemory"
    job = ClassAd({"Requirements": requirements, "RequestMemory": asked, "Weight": "300"})
    diagnosis = diagnose(job, [machine("m")])
    assert diagnosis.cause == "bad-request" and asked in diagnosis.summary
    fixed = pasted(job, diagnosis)
    assert (fixed.integer("RequestMemory"), fixed.text("Requirements")) == (cure, requirements)


_CLAUSES = [
    "Memroy > 1",
    'Site == "nroth"',
    'Site =!= "it\'s $(x) `y` \\"z\\""',
    'regexp("^\\\\w+$", Site)',
    "TARGET.Nothing",
    "false",
    'Site == "north" || Site == "east"',
]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(_CLAUSES), unique=True, max_size=3), st.sampled_from([1, 9000]))
def test_the_printed_edit_makes_the_job_fit(clauses, memory):
    requirements = " && ".join(f"({each})" for each in [*clauses, "Memory >= RequestMemory"])
    job = ClassAd({"Requirements": requirements, "RequestMemory": str(memory)})
    slots = [machine("a", Site='"north"'), machine("b", 1024, Site='"south"')]
    fixed = pasted(job, diagnosis) if (diagnosis := diagnose(job, slots)) else job
    assert any(could_ever_run(fixed, slot.empty) for slot in slots)


@settings(derandomize=True, max_examples=50)
@given(st.sets(st.builds(JobId, st.integers(1, 3), st.integers(0, 9))))
def test_spans_keep_every_job(jobs):
    assert from_spans(to_spans(sorted(jobs))) == sorted(jobs)
