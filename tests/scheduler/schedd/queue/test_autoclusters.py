import pytest

from kuntur.scheduler.schedd.jobs import Job, QueuedCluster
from kuntur.scheduler.schedd.queue.autoclusters import Autoclusters
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.job.match_macros import ExpansionError, expand_match_macros


def autoclusters_of(*jobs):
    shared = {"JobStatus": "1", "Requirements": "Memory >= Need", "Need": "1", "Env": '"KEY=1"'}
    cluster = QueuedCluster(1, ClassAd(shared))
    autoclusters = Autoclusters(1)
    for proc, own in enumerate(jobs):
        autoclusters.add(Job(cluster, proc, own))
    return autoclusters


def groups(autoclusters):
    return sorted(
        sorted(job.proc for job in autocluster.jobs)
        for autocluster in autoclusters.by_name.values()
    )


def regroup(autoclusters, pool, names):
    for jobs in autoclusters.set_significant(pool, names):
        autoclusters.regroup(jobs)


def test_jobs_are_grouped_by_what_matching_looks_at():
    autoclusters = autoclusters_of(
        {}, {"Args": '"x"'}, {"need": "2"}, {"JobPrio": "5"}, {"Memory": "9"}
    )
    assert groups(autoclusters) == [[0, 1], [2], [3], [4]]


def test_an_attribute_that_machines_read_splits_an_autocluster_but_an_environment_stays_private():
    autoclusters = autoclusters_of({"Lab": '"a"'}, {"Lab": '"b"'})
    assert groups(autoclusters) == [[0, 1]]
    regroup(autoclusters, "", ["lab", "env"])
    assert groups(autoclusters) == [[0], [1]]
    assert all("env" not in autocluster.ad for autocluster in autoclusters.by_name.values())


def test_autoclusters_merge_again_once_no_pool_reads_the_attribute():
    autoclusters = autoclusters_of({"Lab": '"a"'}, {"Lab": '"b"'})
    regroup(autoclusters, "", ["lab"])
    regroup(autoclusters, "other", ["lab"])
    regroup(autoclusters, "", [])
    assert groups(autoclusters) == [[0], [1]]
    regroup(autoclusters, "other", [])
    assert groups(autoclusters) == [[0, 1]]


def test_the_oldest_job_goes_first_also_after_it_comes_back():
    autoclusters = autoclusters_of({}, {}, {})
    [autocluster] = autoclusters.by_name.values()
    first = autocluster.oldest()
    autoclusters.discard(first)
    assert autocluster.oldest().id.proc == 1
    autoclusters.add(first)
    assert autocluster.oldest() is first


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
