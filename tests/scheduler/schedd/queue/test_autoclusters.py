import pytest

from kuntur.scheduler.schedd.demand import DemandIndex
from kuntur.scheduler.schedd.job import Job, QueuedCluster
from kuntur.scheduler.schedd.match_macros import ExpansionError, expand_match_macros
from kuntur.shared.classad import ClassAd, literal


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
    for jobs in demand.widen(["lab", "env"]):
        demand.regroup(jobs)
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


def moving(**strings):
    strings["ShouldTransferFiles"] = "IF_NEEDED"
    return ClassAd({name: literal(text) for name, text in strings.items()})


@pytest.mark.parametrize(
    ("attribute", "macro"),
    [
        ("TransferInput", "$$(Arch)"),
        ("Out", "$$(MY.Arch)"),
        ("Cmd", "$$([toLower(TARGET.Arch)])"),
        ("TransferOutputRemaps", "$$(Theirs)"),
    ],
)
@pytest.mark.parametrize("answer", ["../../.ssh", "..", "", "a, secret", "a; out = .profile"])
def test_a_machine_cannot_lead_a_file_name_elsewhere(macro, attribute, answer):
    job = moving(**{attribute: f"{macro}/file"})
    job.set_text("Theirs", "TARGET.Arch")
    with pytest.raises(ExpansionError, match="only part of a file's name"):
        expand_match_macros(job, ClassAd({"Arch": literal(answer)}))


def test_paths_of_the_jobs_own_or_for_the_machine_itself_are_filled_in():
    slot = ClassAd({"Arch": '"X86_64"', "Java": '"/usr/bin/java"'})
    chosen = '$$([Arch == "X86_64" ? "a/b" : "c/d"]), lib/$$(Arch), $$(No..Site:e/f), $$(Mine)'
    job = moving(TransferInput=chosen, Mine="g/h", Cmd="$$(Java)", Args="$$(Java)")
    job.set("TransferExecutable", False)
    filled = ClassAd(expand_match_macros(job, slot))
    assert filled.string("TransferInput") == "a/b, lib/X86_64, e/f, g/h"
    assert filled.string("Cmd") == filled.string("Args") == "/usr/bin/java"


@pytest.mark.parametrize("text", ["$$([" * 200_000, "$$(Large)" * 50], ids=["many", "large"])
def test_match_macros_are_bounded(text):
    with pytest.raises(ExpansionError, match=r"at most|characters"):
        expand_match_macros(moving(Args=text, Large="x" * 500_000), SLOT)
