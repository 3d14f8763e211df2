import pytest

from kuntur.scheduler.schedd.demand import DemandIndex
from kuntur.scheduler.schedd.job import Job, QueuedCluster
from kuntur.scheduler.schedd.match_macros import ExpansionError, expand_match_macros
from kuntur.shared.classad import ClassAd


def demand_of(*jobs):
    shared = {"JobStatus": "1", "Requirements": "Memory >= Need", "Need": "1", "Env": '"KEY=1"'}
    cluster = QueuedCluster(1, ClassAd(shared))
    demand = DemandIndex(1)
    for proc, own in enumerate(jobs):
        demand.add(Job(cluster, proc, own))
    return demand


def groups(demand):
    return sorted(sorted(job.proc for job in group.jobs) for group in demand.groups.values())


def test_jobs_are_grouped_by_what_matching_looks_at():
    demand = demand_of({}, {"Args": '"x"'}, {"need": "2"}, {"JobPrio": "5"}, {"Memory": "9"})
    assert groups(demand) == [[0, 1], [2], [3], [4]]


def test_an_attribute_that_machines_look_at_splits_a_group_but_an_environment_stays_private():
    demand = demand_of({"Lab": '"a"'}, {"Lab": '"b"'})
    assert groups(demand) == [[0, 1]]
    for job in demand.widen(["lab", "env"]):
        demand.regroup(job)
    assert groups(demand) == [[0], [1]]
    assert all("env" not in group.ad for group in demand.groups.values())


def test_the_oldest_job_goes_first_also_after_it_comes_back():
    demand = demand_of({}, {}, {})
    [group] = demand.groups.values()
    first = group.oldest()
    demand.discard(first)
    assert group.oldest().id.proc == 1
    demand.add(first)
    assert group.oldest() is first


SLOT = ClassAd({"Name": '"slot1@m"', "Memory": "512", "Odd": r'"a\"b"'})


def test_match_macros_take_attributes_defaults_and_expressions():
    job = ClassAd({"N": "2", "Args": '"$$(Memory) $$(Gpus:none) $$([Memory / N]) $$(Odd)"'})
    assert ClassAd(expand_match_macros(job, SLOT)).string("Args") == '512 none 256 a"b'


def test_a_match_macro_that_the_slot_lacks_is_named():
    with pytest.raises(ExpansionError, match=r"\(Gpus\)"):
        expand_match_macros(ClassAd({"Args": '"$$(Gpus)"'}), SLOT)
