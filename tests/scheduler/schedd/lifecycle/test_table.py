import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.schedd.jobs import Attempt, AttemptState, Job, JobPlace, QueuedCluster
from kuntur.scheduler.schedd.lifecycle import events as h
from kuntur.scheduler.schedd.lifecycle.policy import PolicyRule, periodic_event
from kuntur.scheduler.schedd.lifecycle.table import decide
from kuntur.scheduler.schedd.queue.autoclusters import Autoclusters
from kuntur.scheduler.schedd.queue.index import JobIndex
from kuntur.shared.classad import ClassAd
from kuntur.shared.eventlog.events import EventType
from kuntur.shared.job.status import HoldCode, JobStatus
from kuntur.shared.protocol.reports import Ended, Exit, Hold, Progress, Start, Usage

START = Start(0.0, "slot1_1@m", "/scratch", {"Cpus": 1, "Memory": 128, "Disk": 1024})
GRANTED = h.AttemptGranted(Attempt(1, "m", "i", "slot1@m", AttemptState.OFFERED))
STARTED = h.AttemptProgressed(Progress(1, "running", START, Usage()))


def exited(code=0):
    return h.AttemptFinished(Ended(1, "exited", start=START, exit=Exit(code)), 3)


def ended(outcome, **fields):
    return h.AttemptFinished(Ended(1, outcome, "because", **fields), 3)


class Story:
    """One job in a queue, and the log events of all its changes."""

    def __init__(self, **attributes):
        cluster = QueuedCluster(1, ClassAd({"JobStatus": "1", "Owner": '"ann"', **attributes}))
        self.job = Job(cluster, 0, {})
        self.queue = JobIndex(Autoclusters(1))
        self.queue.add_cluster(cluster, [self.job])
        self.events = []

    def tell(self, *events, now=1000):
        for event in events:
            change = decide(self.job, event, now)
            if isinstance(change, str):
                return change
            self.queue.apply(self.job, change)
            self.events += [event for event, _ in change.events]
        return None

    @property
    def codes(self):
        return [int(event) for event in self.events]


def test_a_run_ends_in_the_history_with_its_exit_and_time():
    story = Story()
    story.tell(GRANTED, STARTED)
    assert story.job.status == JobStatus.RUNNING
    story.tell(exited(7), now=1060)
    ad = story.job.ad
    assert (story.codes, story.job.place) == ([1, 5], JobPlace.HISTORY)
    assert (ad.integer("ExitCode"), ad.real("RemoteWallClockTime")) == (7, 60)
    assert (ad.string("LastRemoteHost"), ad.text("RemoteHost")) == ("slot1_1@m", None)


def test_a_lost_start_report_still_gives_the_execute_event():
    story = Story()
    story.tell(GRANTED, exited())
    assert story.codes == [1, 5]


def test_a_released_job_waits_for_its_old_attempt_whose_exit_does_not_count():
    story = Story()
    story.tell(GRANTED, STARTED, h.HoldJob(1, "stop"), h.ReleaseJob("go"))
    assert story.job.status == JobStatus.IDLE
    assert story.tell(GRANTED) == "wrong_state"
    story.tell(exited(143))
    assert story.job.is_waiting
    assert story.codes == [1, 12, 13]


def test_a_job_that_outlasts_allocations_is_held_unless_it_may_have_saved():
    def outlast(story, *exits):
        for each in exits:
            end = ended("evicted", start=START, exit=each, outlasted_allocation=True)
            assert story.tell(GRANTED, end) is None
        return story.job.status

    story, killed = Story(), [Exit(signal=15), Exit(143)] * 2
    assert outlast(story, *killed, Exit(0), *killed) == JobStatus.IDLE
    assert outlast(story, Exit(signal=9)) == JobStatus.HELD
    assert story.job.ad.integer("HoldReasonCode") == HoldCode.OUTLASTS_ALLOCATIONS
    story.tell(h.ReleaseJob("go"))
    assert outlast(story, *killed) == JobStatus.IDLE
    assert outlast(Story(LastCkptTime="1000"), *killed * 2) == JobStatus.IDLE


def test_a_removal_is_logged_when_the_processes_are_gone():
    story = Story()
    story.tell(GRANTED, STARTED, h.RemoveJob("enough"))
    assert (story.codes, story.job.attempt.desired_state) == ([1], "vacate")
    story.tell(ended("evicted", start=START))
    assert (story.codes, story.job.place) == ([1, 9], JobPlace.HISTORY)


def test_outputs_that_land_for_a_job_that_never_started_do_not_lose_its_hold():
    story = Story()
    report = Ended(1, "failed", hold=Hold(13, 2, "no data.txt"))
    story.tell(GRANTED, h.OutputsReceived(report, (("/t", "/f"),)), h.AttemptFinished(report, 3))
    assert story.job.ad.string("HoldReason") == "no data.txt"


def test_a_committing_attempt_cannot_be_lost():
    story = Story()
    story.tell(GRANTED, h.OutputsReceived(exited().report, (("/t", "/f"),)))
    assert story.tell(h.AttemptLost("silent")) == "wrong_state"


def test_repeated_machine_trouble_holds_the_job_with_the_cause():
    story = Story()
    story.tell(*[GRANTED, ended("broken")] * 3)
    assert story.job.status == JobStatus.HELD
    assert "because" in story.job.ad.string("HoldReason")


def test_a_refusal_leaves_no_trace_in_the_log():
    story = Story()
    story.tell(GRANTED, ended("refused"))
    assert (story.codes, story.job.is_waiting) == ([], True)


def test_on_exit_remove_reruns_the_job():
    story = Story(OnExitRemove="NumJobCompletions > 1")
    story.tell(GRANTED, exited(1), GRANTED, exited(1))
    assert story.codes == [1, 4, 1, 5]


def test_a_job_left_in_the_queue_ends_once_and_goes_only_by_force():
    story = Story(LeaveJobInQueue="true")
    story.tell(GRANTED, exited(), h.RemoveJob("tidy"))
    assert (story.job.status, story.job.place) == (JobStatus.REMOVED, JobPlace.QUEUE)
    story.tell(h.ForceRemoveJob())
    assert (story.codes, story.job.place) == ([1, 5], JobPlace.HISTORY)


def test_policy_counts_the_current_run_in_the_wall_clock_time():
    story = Story(PeriodicRemove="RemoteWallClockTime > 50")
    story.tell(GRANTED, STARTED)
    assert periodic_event(story.job, (), 1050) is None
    assert isinstance(periodic_event(story.job, (), 1051), h.RemoveJob)


@pytest.mark.parametrize(("code", "released"), [(1, False), (3, True)])
def test_policy_releases_no_job_that_a_person_held(code, released):
    story = Story(PeriodicRelease="true")
    story.tell(h.HoldJob(code, "held"))
    assert isinstance(periodic_event(story.job, (), 0), h.ReleaseJob) == released


def test_a_long_reason_loses_its_middle():
    story, reason = Story(), f"first {'x' * 10**6} (by user ann)"
    story.tell(h.HoldJob(1, reason), h.ReleaseJob(reason), h.RemoveJob(reason))
    for name in ("LastHoldReason", "ReleaseReason", "RemoveReason"):
        kept = story.job.ad.string(name)
        assert len(kept) == 2000 and kept.startswith("first x") and kept.endswith("(by user ann)")


def test_a_system_rule_holds_with_its_own_code_and_reason():
    rule = PolicyRule(
        "hold", "SYSTEM_PERIODIC_HOLD", "Size > 1", 'strcat("size ", Size)', "4", True
    )
    order = periodic_event(Story(Size="2").job, [rule], time.time())
    assert order == h.HoldJob(26, "size 2", 4)


def test_an_overrun_holds_the_job():
    story = Story(AllowedExecuteDuration="90")
    story.tell(GRANTED, STARTED)
    reason = "The job exceeded allowed execute duration of 00:01:30"
    assert periodic_event(story.job, (), 1091) == h.HoldJob(47, reason)


EVENTS = [
    *(GRANTED, GRANTED, STARTED, exited(0), exited(1)),
    *(h.AttemptProgressed(Progress(1, phase, START, Usage())) for phase in ("suspended", "output")),
    h.AttemptProgressed(Progress(1, "input", None, Usage())),
    *(ended("refused"), ended("broken"), ended("evicted", start=START)),
    ended("failed", hold=Hold(12, 2, "no output")),
    h.OutputsReceived(exited().report, (("/t", "/f"),)),
    *(h.AttemptLost("gone"), h.AttemptLost("silent", unreachable=True)),
    *(
        h.HoldJob(1, "stop"),
        h.ReleaseJob("go"),
        h.RemoveJob("enough"),
        h.ForceRemoveJob(),
        h.RecheckLeaveInQueue(),
    ),
    *(
        h.SuspendJob(),
        h.ContinueJob(),
        h.VacateJob(),
        h.VacateJob(at_once=True),
        h.EditJob({"Note": "1"}),
    ),
]


@pytest.mark.slow
@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(st.sampled_from(EVENTS), max_size=30),
    st.sampled_from([{}, {"LeaveJobInQueue": "true"}, {"OnExitRemove": "ExitCode == 0"}]),
)
def test_any_order_of_events_keeps_the_promises(events, attributes):
    story = Story(**attributes)
    job, queue = story.job, story.queue
    for event in events:
        had_attempt = job.attempt is not None
        refusal = story.tell(event)
        ends = [e for e in story.events if e in (EventType.JOB_TERMINATED, EventType.JOB_ABORTED)]
        is_over = job.status in (JobStatus.COMPLETED, JobStatus.REMOVED) and not job.attempt
        assert len(ends) == is_over
        assert not ends or story.events[-1] == ends[0]
        assert refusal or not (had_attempt and isinstance(event, h.AttemptGranted))
        assert job.attempt or job.status not in (JobStatus.RUNNING, JobStatus.SUSPENDED)
        assert job.ad.integer("JobStatus") == job.status
        assert bool(queue.autoclusters.by_name) == job.is_waiting
        assert bool(queue.attempts) == bool(queue.on_machine) == bool(job.attempt)
        assert queue.totals() == ({job.status: 1} if job.place is JobPlace.QUEUE else {})
        if job.place is JobPlace.HISTORY:
            assert is_over
            break


@pytest.mark.parametrize(("code", "starts"), [(6, 1), (13, 0)])
def test_a_job_that_cannot_start_leaves_the_counts_that_bound_its_releases(code, starts):
    story = Story()
    story.tell(GRANTED, ended("failed", hold=Hold(code, 2, "no such file")))
    ad = story.job.ad
    assert (ad.integer("NumShadowStarts"), ad.integer("NumJobStarts")) == (1, starts)
    assert (story.codes, ad.string("LastRemoteHost")) == ([12], "slot1@m")
    assert ad.string("HoldReason") == "Error from slot1@m: " * starts + "no such file"


def test_a_run_whose_outputs_are_missing_uses_up_no_retry():
    story = Story()
    story.tell(GRANTED, ended("failed", start=START, exit=Exit(1), hold=Hold(12, 2, "missing")))
    assert (story.job.ad.integer("ExitCode"), story.job.ad.integer("NumJobCompletions")) == (1, 0)


def test_holds_are_counted_by_reason():
    story = Story(Both="NumHoldsByReason.UserRequest * 10 + NumHoldsByReason.JobPolicy")
    for code in (1, 3, 1):
        story.tell(h.HoldJob(code, "stop"), h.ReleaseJob("go"))
    assert (story.job.ad.integer("Both"), story.job.ad.integer("NumHolds")) == (21, 3)


def test_machines_attributes_are_kept_for_the_last_runs():
    story = Story(JobMachineAttrs='"Machine"', JobMachineAttrsHistoryLength="2")
    for name in "abc":
        start = Start(0.0, "slot1@m", "/", {}, recorded={"Machine": name, "Unasked": 1})
        story.tell(GRANTED, ended("evicted", start=start))
    kept = {name: text for name, text in story.job.ad.own().items() if "MachineAttr" in name}
    assert kept == {"MachineAttrMachine0": '"c"', "MachineAttrMachine1": '"b"'}


@pytest.mark.parametrize(
    "terms",
    [
        {"RetryRequestMemory": "{ 50,200,300 }"},
        {"NextRequestMemory": "RequestMemory * 2", "MaxRequestMemory": "300"},
    ],
)
def test_a_job_that_outgrows_its_memory_gets_each_larger_request_and_then_a_hold(terms):
    story, requests = Story(RequestMemory="100", **terms), []
    for _ in range(3):
        story.tell(GRANTED, ended("failed", start=START, hold=Hold(34, 102, "too much")))
        requests.append(story.job.ad.integer("RequestMemory"))
    assert (requests, story.codes) == ([200, 300, 300], [1, 4, 1, 4, 1, 12])


def test_a_step_that_its_last_slot_already_covered_is_skipped():
    story = Story(RequestMemory="150", RetryRequestMemory="{ 200,300 }")
    start = Start(0.0, "slot1@m", "/", {"Memory": 256})
    story.tell(GRANTED, ended("failed", start=start, hold=Hold(34, 102, "too much")))
    assert story.job.ad.integer("RequestMemory") == 300


def test_a_noop_job_ends_as_soon_as_it_would_wait():
    story = Story(JobStatus="5", IsNoopJob="true", NoopJobExitCode="3")
    story.tell(h.JobJoined())
    assert story.job.status == JobStatus.HELD
    story.tell(h.ReleaseJob("go"))
    assert (story.codes, story.job.place) == ([13, 5], JobPlace.HISTORY)
    assert story.job.ad.integer("ExitCode") == 3


def test_a_cron_job_gets_its_next_time_whenever_it_waits_again():
    story = Story(CronMinute='"*"', DeferralWindow="0", OnExitRemove="false")
    story.tell(h.JobJoined(), now=1000)
    assert story.job.ad.integer("DeferralTime") == 1020
    story.tell(GRANTED, exited(), now=1020)
    assert story.job.ad.integer("DeferralTime") == 1080


def test_a_schedule_that_no_date_meets_holds_the_job():
    story = Story(CronMonth='"2"', CronDayOfMonth='"30"', DeferralWindow="0")
    story.tell(h.JobJoined())
    assert story.job.ad.integer("HoldReasonCode") == 25


@pytest.mark.parametrize(("due", "is_transferring"), [(2000, False), (0, True)])
def test_a_job_that_waits_for_its_time_is_not_shown_as_transferring(due, is_transferring):
    story = Story(DeferralTime=str(due))
    story.tell(GRANTED, h.AttemptProgressed(Progress(1, "input", None, Usage())))
    assert story.job.ad.boolean("TransferringInput") == is_transferring
