from kuntur.cli.views.analysis import analysis_lines, reverse_lines, summary_table
from kuntur.shared.classad import ClassAd
from kuntur.shared.client.match_analysis import (
    MatchVerdict,
    attributes_used,
    group_like_jobs,
    machine_verdicts,
    requirement_steps,
)


def job(requirements="TARGET.Memory >= RequestMemory", **texts):
    usual = {"ClusterId": "2", "ProcId": "0", "Owner": '"alice"', "RequestMemory": "1000"}
    return ClassAd(usual | {"JobStatus": "1", "Requirements": requirements} | texts)


def slot(machine, memory=2000, **texts):
    usual = {"State": '"Unclaimed"', "Requirements": "true", "Cpus": "1", "Disk": "9999"}
    return ClassAd(usual | {"Machine": f'"{machine}"', "Memory": str(memory)} | texts)


def full(machine, user):
    return [
        slot(machine, 0, PartitionableSlot="true", TotalSlotMemory="2000"),
        slot(machine, 500, State='"Claimed"', RemoteUser=f'"{user}@site"'),
    ]


def steps(requirements, slots):
    return [
        (each.step, len(each.slots), each.text)
        for each in requirement_steps(job(requirements), slots)
    ]


def test_each_machine_gets_one_verdict_and_a_full_one_is_busy():
    slots = [slot("small", 10), slot("picky", Requirements="false"), slot("free"), slot("free", 1)]
    assert machine_verdicts(job(), slots + full("mine", "alice") + full("theirs", "bob")) == {
        "small": MatchVerdict.REJECTED_BY_JOB,
        "picky": MatchVerdict.REJECTS_JOB,
        "free": MatchVerdict.AVAILABLE,
        "mine": MatchVerdict.RUNNING_OWN_JOBS,
        "theirs": MatchVerdict.SERVING_OTHERS,
    }


def test_steps_are_numbered_and_pruned_as_in_htcondor():
    requirements = '(Disk > 0 && (Arch == "x" || Cpus > 0)) && Memory > 9999 && (Cpus > 0 || Gpus)'
    assert steps(requirements, [slot("a")]) == [
        (0, 1, "Disk > 0"),
        (2, 1, "Cpus > 0"),
        (5, 0, "Memory > 9999"),
        (7, 1, "Cpus > 0"),
    ]
    assert steps("false && Cpus > 0", [slot("a")]) == [(0, 0, "false")]


def test_conditions_that_only_conflict_together_are_shown_together():
    found = steps('Memory > 100 && Machine == "b"', [slot("a"), slot("b", 1)])
    assert found[-1] == (2, 0, "[0] && [1]")


def test_attributes_are_followed_through_each_other():
    used = attributes_used(job(RequestMemory="Size * 2", Size="3"))
    assert used == {"RequestMemory": "Size * 2", "Size": "3"}


def test_jobs_differ_only_in_what_either_side_looks_at():
    jobs = [job(ProcId="0"), job(ProcId="1", Note="1"), job(ProcId="2", Site="1")]
    slots = [slot("a", Requirements="TARGET.Site =!= 1")]
    assert group_like_jobs(jobs, slots) == [jobs[:2], jobs[2:]]
    assert [line.split() for line in summary_table(jobs, slots)[-2:]] == [
        ["2.0", "2/2", "1", "0", "0", "0", "1", "alice"],
        ["2.2", "1/1", "1", "1", "0", "0", "0", "alice"],
    ]


def test_the_report():
    lines = list(analysis_lines([job(JobStatus="5", HoldReason='"why"')], [slot("a", 1)], True))
    assert lines[0] == "The Requirements expression for job 2.000 is"
    assert {
        "    RequestMemory = 1000 (mb)",
        "[0]           0  TARGET.Memory >= RequestMemory",
        "002.000:  Job is held.",
        "Hold reason: why",
        "      1 are rejected by your job's requirements",
        "WARNING:  Be advised:",
    } <= set(lines)


def test_a_reverse_analysis_counts_the_jobs_that_meet_each_condition_of_start():
    picky = slot("m", Requirements="START", Start='Cpus > 0 && TARGET.Owner == "bob"')
    jobs = [job(), job(Owner='"bob"'), job("false", Owner='"bob"')]
    lines = [" ".join(line.split()) for line in reverse_lines(jobs, [picky], detailed=True)]
    assert '[1] 2 TARGET.Owner == "bob"' in lines
    assert [line.split()[0] for line in lines[-3:]] == ["1", "2", "2"]
