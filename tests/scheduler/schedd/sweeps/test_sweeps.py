"""The decisions behind auto memory, canaries and machines that are set aside."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.schedd.jobs import Attempt, AttemptState, Job, JobPlace, QueuedCluster
from kuntur.scheduler.schedd.lifecycle import events as h
from kuntur.scheduler.schedd.lifecycle.table import decide
from kuntur.scheduler.schedd.options import QuarantineRules
from kuntur.scheduler.schedd.queue.autoclusters import Autoclusters, startable
from kuntur.scheduler.schedd.queue.index import JobIndex
from kuntur.scheduler.schedd.sweeps.auto_memory import MemoryEstimate
from kuntur.scheduler.schedd.sweeps.canaries import CanaryTrial
from kuntur.scheduler.schedd.sweeps.evidence import MachineRecord, SiblingEvidence
from kuntur.shared.classad import ClassAd
from kuntur.shared.job import sweeps
from kuntur.shared.job.ids import JobId
from kuntur.shared.job.sweeps import EVERYONE, CanaryState
from kuntur.shared.matching.fit import job_accepts
from kuntur.shared.protocol.reports import Ended, Exit, Hold, Start

seeded = settings(derandomize=True, max_examples=150, deadline=None)
RULES = QuarantineRules(jobs=3, users=3, seconds=600)
NOW = 1_000_000


@pytest.mark.slow
@seeded
@given(st.integers(1, 10**5), st.lists(st.integers(1, 10**5), min_size=1, max_size=150))
def test_the_estimate_suits_all_but_a_twentieth_of_the_recent_jobs(start, peaks):
    estimate = MemoryEstimate(start)
    for proc, peak in enumerate(peaks):
        estimate.succeeded(proc, peak)
    recent = peaks[-100:]
    assert sum(peak > estimate.request for peak in recent) <= len(recent) / 20


@pytest.mark.slow
@seeded
@given(st.integers(1, 10**5), st.integers(1, 10**5))
def test_the_estimate_settles_near_what_like_jobs_use(start, typical):
    estimate, requests = MemoryEstimate(start), []
    for proc in range(300):
        estimate.succeeded(proc, typical + proc * 7 % (typical // 10 + 1))
        requests.append(estimate.request)
    assert typical < estimate.request <= 2 * typical + 160
    assert len(set(requests)) <= 5


def test_a_job_that_runs_out_raises_the_estimate_until_its_peak_is_known():
    estimate = MemoryEstimate(512)
    estimate.outgrew(0, 4096)
    for proc in (1, 2, 3):
        estimate.succeeded(proc, 100)
    assert estimate.request == 4096
    estimate.succeeded(0, 600)
    assert estimate.request == 768


def test_a_few_small_jobs_do_not_undo_what_was_learned_before_a_restart():
    estimate = MemoryEstimate(2048, is_learned=True)
    for proc in range(10):
        estimate.succeeded(proc, 50)
    assert estimate.request == 2048


_MOVES = [
    "with_canary",
    "with_canary",
    "after_success",
    "after_release",
    "without_canary",
    "a",
    "a",
    "a",
    "b",
]


@seeded
@given(st.integers(1, 3), st.lists(st.tuples(st.sampled_from(_MOVES), st.integers(0, 3))))
def test_a_trial_fails_only_when_every_canary_has_failed_alike(size, moves):
    trial, failures = CanaryTrial(size), {}
    for move, proc in moves:
        before = trial
        trial = trial.after_failure(proc, move) if move in "ab" else getattr(trial, move)(proc)
        if len(trial.failed) > len(before.failed):
            failures[proc] = move
        assert set(trial.failed) <= set(trial.procs) and len(trial.procs) <= size
        assert {failures[each] for each in trial.failed} <= {trial.failure}
        if trial.state is not CanaryState.PASSED:
            assert (trial.state is CanaryState.FAILED) == (len(trial.failed) == size)
            assert before.state is not CanaryState.PASSED
        stored = ClassAd({"CanaryJobs": str(size)})
        for name, value in trial.attributes().items():
            stored.set(name, value)
        assert CanaryTrial.of(stored) == trial


def test_the_gate_agrees_with_the_rule_for_one_job():
    shared = {"CanaryJobs": "1", "CanaryState": '"failed"', "CanaryProcs": "{1}"}
    cluster = QueuedCluster(1, ClassAd(shared))
    owns = [{}, {}, {"CanaryJobs": "0"}, {"NumHoldsByReason": "[CanariesFailed = 1]"}, {}]
    jobs = [Job(cluster, n, {"ProcId": str(n), **own}) for n, own in enumerate(owns)]
    assert sorted(job.id.proc for job in startable(jobs)) == [1, 2, 3]
    assert [job.id.proc for job in jobs if not sweeps.awaits_canaries(job.ad)] == [1, 2, 3]


def convict(record, user, now=NOW):
    for proc in range(RULES.jobs):
        record.note_failure(user, JobId(1, proc), now)
    for proc in range(RULES.jobs):
        record.note_proof(user, JobId(1, proc), now, RULES, now)


def _events(users):
    kinds = st.sampled_from(["failure", "failure", "proof", "proof", "proof", "success", "wait"])
    return st.lists(st.tuples(kinds, st.sampled_from(users), st.integers(0, 3)), max_size=120)


def _play(record, events, rules):
    """Yields after each."""
    now, failed = NOW, {}
    for kind, user, proc in events:
        now += 400 if kind == "wait" else 1
        if kind == "failure":
            record.note_failure(user, JobId(1, proc), now)
            failed[user, proc] = now
        elif kind == "proof" and (user, proc) in failed:
            record.note_proof(user, JobId(1, proc), failed.pop((user, proc)), rules, now)
        elif kind == "success":
            record.note_success(user, now, now)
        record.age(now)
        yield kind, user, now


@pytest.mark.slow
@seeded
@given(_events(["eve", "mallory"]))
def test_too_few_users_never_take_a_machine_from_another(events):
    record = MachineRecord()
    for _ in _play(record, events, RULES._replace(jobs=1)):
        assert not record.is_set_aside("ann")


@pytest.mark.slow
@seeded
@given(_events(["ann", "bob"]))
def test_no_quarantine_outlasts_its_time_or_rests_on_failures_before_a_success(events):
    record, successes, known = MachineRecord(), {}, []
    for kind, user, now in _play(record, events, QuarantineRules(1, 2, 600)):
        if kind == "success":
            successes[user] = successes[EVERYONE] = now
            assert not record.is_set_aside(user)
        for quarantine in record.current():
            assert now < quarantine.until <= now + 600
            assert quarantine in known or quarantine.since > successes.get(quarantine.user, 0)
        known = list(record.quarantines)
    stored = json.loads(json.dumps(msgspec.to_builtins(record)))
    assert msgspec.convert(stored, MachineRecord) == record


def test_several_users_set_a_machine_aside_for_all_unless_it_has_served_anyone():
    idle, serving = MachineRecord(), MachineRecord()
    for user in ("ann", "bob", "cy"):
        assert not idle.is_set_aside("dee")
        convict(idle, user)
        convict(serving, user)
        serving.note_success("dee", NOW, NOW)
    assert idle.is_set_aside("dee")
    assert serving.is_set_aside("cy") and not serving.is_set_aside("dee")
    assert idle.end("ann", NOW) and idle.is_set_aside("ann")
    assert idle.end(None, NOW) and not idle.is_set_aside("ann")


def test_failures_alone_make_a_machine_suspect_at_most():
    record = MachineRecord()
    for proc in range(1000):
        record.note_failure("ann", JobId(1, proc), NOW)
    assert not record.is_set_aside("ann")
    assert record.is_suspect("ann", NOW, RULES, NOW)
    assert not record.is_suspect("ann", 0, RULES, NOW)


@pytest.mark.parametrize(
    ("ends", "convicted"),
    [
        ("AbAbAbbbb", ""),  # too few successes among the failures
        ("bAbAbAbbb", "b"),
        ("bcAbcAbcAbbbccc", "bc"),
        ("AbAbAbAbAbAbAbAb", ""),  # the odd jobs are broken
        ("AAAAbbbbbbbbAAAA", ""),  # a range of jobs is
        ("baAbAbAbbb", ""),  # they also fail where they can succeed
        ("bAbAbA-bbb", ""),
        ("bAbAbABbbb", ""),
    ],
)
def test_siblings_convict_only_a_machine_that_fails_whatever_it_gets(ends, convicted):
    """By ProcId, each job's machine: a capital if it succeeded, and a dash if it runs on b."""
    siblings = SiblingEvidence()
    for proc, end in enumerate(ends):
        if end.isupper():
            siblings.succeeded(end.lower(), proc)
        elif end.islower():
            siblings.failed(end, proc, NOW)
    running = [proc for proc, end in enumerate(ends) if end == "-"]
    assert [m for m in siblings.suspects(3) if siblings.is_at_fault(m, running, 3)] == list(
        convicted
    )


class Retrying:
    def __init__(self, retries):
        ad = {
            "JobStatus": "1",
            "Owner": '"ann"',
            "Requirements": "true",
            "JobMaxRetries": str(retries),
            "OnExitRemove": "NumJobCompletions > JobMaxRetries || ExitCode =?= 0",
        }
        self.job = Job(QueuedCluster(1, ClassAd(ad)), 0, {})
        self.queue = JobIndex(Autoclusters(1))
        self.queue.add_cluster(self.job.cluster, [self.job])

    def fail_on(self, machine, code=1, **verdict):
        start = Start(0.0, f"slot1@{machine}", "/", {})
        self.tell(h.AttemptGranted(Attempt(1, machine, "i", start.slot, AttemptState.OFFERED)))
        report = Ended(1, "exited", start=start, exit=Exit(code))
        self.tell(h.AttemptFinished(report, 5, h.MachineVerdict(machine, **verdict)))

    def tell(self, event):
        self.queue.apply(self.job, decide(self.job, event, NOW))

    def matching(self):
        (autocluster,) = self.queue.autoclusters.by_name.values()
        return [m for m in "abc" if job_accepts(autocluster.ad, ClassAd({"Machine": f'"{m}"'}))]


def test_a_retry_keeps_off_machines_through_its_autocluster():
    story = Retrying(5)
    story.fail_on("a")
    story.fail_on("b")
    assert story.matching() == ["c"]
    story.tell(h.StopAvoiding(except_last=True))
    assert story.matching() == ["a", "c"]
    story.queue.autoclusters.significant.exclude_machines({"ann": ["a"], "bob": ["b"]})
    story.tell(h.StopAvoiding())
    assert story.matching() == ["b", "c"]


@pytest.mark.slow
@seeded
@given(
    st.integers(1, 4), st.lists(st.sampled_from(["bad", "good"]), max_size=12), st.integers(0, 4)
)
def test_a_job_gets_all_its_retries_on_good_machines(retries, machines, verdict_after):
    """The verdict comes before the job has run out, and excuses earlier failures too."""
    story, good_runs = Retrying(retries), 0
    for run, machine in enumerate([*machines, *["good"] * 5]):
        is_known = run >= min(verdict_after, retries)
        story.fail_on(machine, excused_periods=(("bad", NOW, NOW),) if is_known else ())
        good_runs += machine == "good"
        if story.job.place is JobPlace.HISTORY:
            break
    assert (good_runs, story.job.place) == (retries + 1, JobPlace.HISTORY)


def test_a_job_that_ran_out_on_a_suspect_machine_gets_one_more_run():
    story = Retrying(1)
    for _ in range(3):
        assert story.job.place is JobPlace.QUEUE
        story.fail_on("a", is_suspect=True)
    assert story.job.place is JobPlace.HISTORY


def test_a_job_without_retries_ends_at_its_first_failure():
    story = Retrying(0)
    story.fail_on("a", is_suspect=True, excused_periods=(("a", NOW, NOW),))
    assert (story.job.place, story.job.ad.integer("NumJobCompletions")) == (JobPlace.HISTORY, 1)


@pytest.mark.parametrize(("release", "machines"), [("true", "bc"), ("false", "abc")])
@pytest.mark.parametrize("hold", [None, Hold(6, 2, "no such program")])
def test_a_hold_is_a_failure_there_if_the_job_releases_itself(hold, release, machines):
    story = Retrying(0)
    story.job.cluster.ad.update({"OnExitHold": "true", "PeriodicRelease": release})
    if hold:
        story.tell(h.AttemptGranted(Attempt(1, "a", "i", "slot1@a", AttemptState.OFFERED)))
        story.tell(h.AttemptFinished(Ended(1, "failed", hold=hold), 5, h.MachineVerdict("a")))
    else:
        story.fail_on("a")
    story.tell(h.ReleaseJob("by policy"))
    assert story.matching() == list(machines)


def test_a_match_fixes_the_request_unless_the_job_never_begins():
    story = Retrying(0)
    job, shared = story.job, story.job.cluster.ad
    shared.update({"AutoRequestMemory": "true", "RequestMemory": "MY.LearnedRequestMemory ?: 512"})
    story.tell(h.AttemptGranted(Attempt(1, "a", "i", "slot1@a", AttemptState.OFFERED)))
    shared.set("LearnedRequestMemory", 128)
    assert job.ad.integer("RequestMemory") == 512
    story.tell(h.AttemptFinished(Ended(1, "refused"), 5))
    assert job.ad.integer("RequestMemory") == 128


@pytest.mark.parametrize(
    ("policy", "code", "machines"),
    [
        ({"OnExitRemove": "ExitCode =!= 99"}, 99, "abc"),
        ({"OnExitRemove": "ExitCode < 100"}, 140, "abc"),
        ({"OnExitRemove": "ExitCode =?= 0"}, 85, "abc"),
        (
            {"OnExitRemove": "true", "OnExitHold": "ExitCode == 9", "PeriodicRelease": "true"},
            9,
            "abc",
        ),
        ({"OnExitRemove": "ExitCode =?= 0"}, 99, "bc"),
        ({"OnExitRemove": "ExitCode =?= 0 || ExitCode =?= 1"}, 2, "bc"),
    ],
)
def test_a_job_that_asks_to_be_restarted_has_not_failed_there(policy, code, machines):
    story = Retrying(5)
    story.job.cluster.ad.update(policy)
    story.fail_on("a", code)
    if "OnExitHold" in policy:
        story.tell(h.ReleaseJob("by policy"))
    assert story.matching() == list(machines)
