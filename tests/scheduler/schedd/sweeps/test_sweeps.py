"""The decisions behind auto memory, canaries and machines that are set aside."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.schedd.demand import DemandIndex
from kuntur.scheduler.schedd.healing.estimate import Estimate
from kuntur.scheduler.schedd.healing.evidence import Record, Rules
from kuntur.scheduler.schedd.healing.gate import startable
from kuntur.scheduler.schedd.healing.siblings import Siblings
from kuntur.scheduler.schedd.healing.trial import Trial
from kuntur.scheduler.schedd.job import Attempt, AttemptState, Job, Place, QueuedCluster
from kuntur.scheduler.schedd.lifecycle import happenings as h
from kuntur.scheduler.schedd.lifecycle.table import decide
from kuntur.scheduler.schedd.queue import Queue
from kuntur.shared.classad import ClassAd
from kuntur.shared.job import sweeps
from kuntur.shared.job.ids import JobId
from kuntur.shared.job.sweeps import EVERYONE, CanaryState
from kuntur.shared.matching.fit import job_accepts
from kuntur.shared.protocol.reports import Ended, Exit, Hold, Start

seeded = settings(derandomize=True, max_examples=150, deadline=None)
RULES = Rules(jobs=3, users=3, seconds=600)
NOW = 1_000_000


@seeded
@given(st.integers(1, 10**5), st.lists(st.integers(1, 10**5), min_size=1, max_size=150))
def test_the_estimate_suits_all_but_a_twentieth_of_the_recent_jobs(start, peaks):
    estimate = Estimate(start)
    for proc, peak in enumerate(peaks):
        estimate.succeeded(proc, peak)
    recent = peaks[-100:]
    assert sum(peak > estimate.request for peak in recent) <= len(recent) / 20


@seeded
@given(st.integers(1, 10**5), st.integers(1, 10**5))
def test_the_estimate_settles_near_what_like_jobs_use(start, typical):
    estimate, requests = Estimate(start), []
    for proc in range(300):
        estimate.succeeded(proc, typical + proc * 7 % (typical // 10 + 1))
        requests.append(estimate.request)
    assert typical < estimate.request <= 2 * typical + 160
    assert len(set(requests)) <= 5


def test_a_job_that_runs_out_raises_the_estimate_until_its_peak_is_known():
    estimate = Estimate(512)
    estimate.outgrew(0, 4096)
    for proc in (1, 2, 3):
        estimate.succeeded(proc, 100)
    assert estimate.request == 4096
    estimate.succeeded(0, 600)
    assert estimate.request == 768


def test_a_few_small_jobs_do_not_undo_what_was_learned_before_a_restart():
    estimate = Estimate(2048, is_learned=True)
    for proc in range(10):
        estimate.succeeded(proc, 50)
    assert estimate.request == 2048


_MOVES = ["appointing", "appointing", "succeeding", "retrying", "losing", "a", "a", "a", "b"]


@seeded
@given(st.integers(1, 3), st.lists(st.tuples(st.sampled_from(_MOVES), st.integers(0, 3))))
def test_a_trial_fails_only_when_every_canary_has_failed_alike(size, moves):
    trial, failures = Trial(size), {}
    for move, proc in moves:
        before = trial
        trial = trial.failing(proc, move) if move in "ab" else getattr(trial, move)(proc)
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
        assert Trial.of(stored) == trial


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


def _happenings(users):
    kinds = st.sampled_from(["failure", "failure", "proof", "proof", "proof", "success", "wait"])
    return st.lists(st.tuples(kinds, st.sampled_from(users), st.integers(0, 3)), max_size=120)


def _play(record, happenings, rules):
    """Yields after each."""
    now, failed = NOW, {}
    for kind, user, proc in happenings:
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


@seeded
@given(_happenings(["eve", "mallory"]))
def test_too_few_users_never_take_a_machine_from_another(happenings):
    record = Record()
    for _ in _play(record, happenings, RULES._replace(jobs=1)):
        assert not record.is_set_aside("ann")


@seeded
@given(_happenings(["ann", "bob"]))
def test_no_spell_outlasts_its_time_or_rests_on_failures_before_a_success(happenings):
    record, successes, known = Record(), {}, []
    for kind, user, now in _play(record, happenings, Rules(1, 2, 600)):
        if kind == "success":
            successes[user] = successes[EVERYONE] = now
            assert not record.is_set_aside(user)
        for spell in record.current():
            assert now < spell.until <= now + 600
            assert spell in known or spell.since > successes.get(spell.user, 0)
        known = list(record.spells)
    stored = json.loads(json.dumps(msgspec.to_builtins(record)))
    assert msgspec.convert(stored, Record) == record


def test_several_users_set_a_machine_aside_for_all_unless_it_has_served_anyone():
    idle, serving = Record(), Record()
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
    record = Record()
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
    siblings = Siblings()
    for proc, end in enumerate(ends):
        if end.isupper():
            siblings.succeeded(end.lower(), proc)
        elif end.islower():
            siblings.failed(end, proc, NOW)
    running = [proc for proc, end in enumerate(ends) if end == "-"]
    assert [m for m in siblings.accused(3) if siblings.convicts(m, running, 3)] == list(convicted)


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
        self.queue = Queue(DemandIndex(1))
        self.queue.add_cluster(self.job.cluster, [self.job])

    def fail_on(self, machine, code=1, **standing):
        start = Start(0.0, f"slot1@{machine}", "/", {})
        self.tell(h.Granted(Attempt(1, machine, "i", start.slot, AttemptState.OFFERED)))
        report = Ended(1, "exited", start=start, exit=Exit(code))
        self.tell(h.Finished(report, 5, h.Standing(machine, **standing)))

    def tell(self, happening):
        self.queue.apply(self.job, decide(self.job, happening, NOW))

    def matching(self):
        (group,) = self.queue.demand.groups.values()
        return [m for m in "abc" if job_accepts(group.ad, ClassAd({"Machine": f'"{m}"'}))]


def test_a_retry_keeps_off_machines_through_its_group():
    story = Retrying(5)
    story.fail_on("a")
    story.fail_on("b")
    assert story.matching() == ["c"]
    story.tell(h.Relent(but_for_last=True))
    assert story.matching() == ["a", "c"]
    story.queue.demand.kinds.set_aside({"ann": ["a"], "bob": ["b"]})
    story.tell(h.Relent())
    assert story.matching() == ["b", "c"]


@seeded
@given(
    st.integers(1, 4), st.lists(st.sampled_from(["bad", "good"]), max_size=12), st.integers(0, 4)
)
def test_a_job_gets_all_its_retries_on_good_machines(retries, machines, verdict_after):
    """The verdict comes before the job has run out, and excuses earlier failures too."""
    story, good_runs = Retrying(retries), 0
    for run, machine in enumerate([*machines, *["good"] * 5]):
        is_known = run >= min(verdict_after, retries)
        story.fail_on(machine, pardons=(("bad", NOW, NOW),) if is_known else ())
        good_runs += machine == "good"
        if story.job.place is Place.HISTORY:
            break
    assert (good_runs, story.job.place) == (retries + 1, Place.HISTORY)


def test_a_job_that_ran_out_on_a_suspect_machine_gets_one_more_run():
    story = Retrying(1)
    for _ in range(3):
        assert story.job.place is Place.QUEUE
        story.fail_on("a", is_suspect=True)
    assert story.job.place is Place.HISTORY


def test_a_job_without_retries_ends_at_its_first_failure():
    story = Retrying(0)
    story.fail_on("a", is_suspect=True, pardons=(("a", NOW, NOW),))
    assert (story.job.place, story.job.ad.integer("NumJobCompletions")) == (Place.HISTORY, 1)


@pytest.mark.parametrize(("release", "machines"), [("true", "bc"), ("false", "abc")])
@pytest.mark.parametrize("hold", [None, Hold(6, 2, "no such program")])
def test_a_hold_is_a_failure_there_if_the_job_releases_itself(hold, release, machines):
    story = Retrying(0)
    story.job.cluster.ad.update({"OnExitHold": "true", "PeriodicRelease": release})
    if hold:
        story.tell(h.Granted(Attempt(1, "a", "i", "slot1@a", AttemptState.OFFERED)))
        story.tell(h.Finished(Ended(1, "failed", hold=hold), 5, h.Standing("a")))
    else:
        story.fail_on("a")
    story.tell(h.Release("by policy"))
    assert story.matching() == list(machines)


def test_a_match_fixes_the_request_unless_the_job_never_begins():
    story = Retrying(0)
    job, shared = story.job, story.job.cluster.ad
    shared.update({"AutoRequestMemory": "true", "RequestMemory": "MY.LearnedRequestMemory ?: 512"})
    story.tell(h.Granted(Attempt(1, "a", "i", "slot1@a", AttemptState.OFFERED)))
    shared.set("LearnedRequestMemory", 128)
    assert job.ad.integer("RequestMemory") == 512
    story.tell(h.Finished(Ended(1, "refused"), 5))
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
        story.tell(h.Release("by policy"))
    assert story.matching() == list(machines)
