import pytest

from kuntur.scheduler.schedd.mail.delivery import compose
from kuntur.scheduler.schedd.mail.outbox import MailLimits, Outbox, notice_of
from kuntur.shared.classad import ClassAd
from kuntur.shared.eventlog.events import EventType
from kuntur.shared.job.validation import is_address

PACE = MailLimits(digest_from=10, digest_seconds=3600, mails_per_hour=20)
CASES = {
    "success": (EventType.JOB_TERMINATED, {"ExitCode": "0"}),
    "failure": (EventType.JOB_TERMINATED, {"ExitCode": "1"}),
    "signal": (EventType.JOB_TERMINATED, {"ExitBySignal": "true", "ExitSignal": "9"}),
    "hold": (EventType.JOB_HELD, {"HoldReasonCode": "12"}),
    "condor_hold": (EventType.JOB_HELD, {"HoldReasonCode": "1"}),
    "on_exit_hold": (EventType.JOB_HELD, {"HoldReasonCode": "3"}),
    "removal": (EventType.JOB_ABORTED, {}),
    "start": (EventType.EXECUTE, {"NumJobStarts": "1"}),
}


def notice(case, notification=1, **more):
    event, attributes = CASES[case]
    return notice_of(event, ClassAd({"JobNotification": str(notification), **attributes, **more}))


def mails(outbox, now=0, is_over=False):
    sent = []
    while due := outbox.next_due(PACE, lambda _: is_over, now):
        sent.append(compose(due, "host"))
        outbox.sent(due, now)
    return sent


@pytest.mark.parametrize(
    ("notification", "cases"),
    [
        (0, ""),
        (1, "success failure signal hold condor_hold on_exit_hold removal"),
        (2, "success failure signal"),
        (3, "failure signal hold"),
        (4, "start"),
    ],
)
def test_each_notification_hears_of_its_own_events(notification, cases):
    assert [case for case in CASES if notice(case, notification)] == cases.split()


def test_a_sweep_gets_one_digest_at_its_end_with_the_failure_first():
    outbox = Outbox()
    for proc in range(1000):
        told = notice("failure" if proc == 900 else "success", ClusterId="7", ProcId=str(proc))
        outbox.add(told, "ann", "ann@x", 7, 1000, 0)
        assert mails(outbox) == []
    [digest] = mails(outbox, is_over=True)
    assert digest.subject == "[Kuntur] Cluster 7: 999 succeeded, 1 failed"
    assert digest.body.splitlines()[4] == "Job 7.900 exited normally with status 1"
    assert not outbox.bundles


def test_many_small_clusters_turn_into_an_hourly_digest():
    outbox, sent = Outbox(), []
    for cluster in range(100):
        outbox.add(notice("success"), "ann", "ann@x", cluster, 1, 0)
        sent += mails(outbox, is_over=True)
    assert len(sent) == 20
    outbox.add(notice("success"), "bob", "bob@x", 101, 1, 0)
    assert [mail.recipient for mail in mails(outbox, now=3599)] == ["bob@x"]


def test_a_notice_that_comes_while_a_digest_is_being_sent_is_kept():
    outbox = Outbox()
    outbox.add(notice("success"), "ann", "ann@x", 7, 50, 0)
    due = outbox.next_due(PACE, lambda _: False, 3600)
    outbox.add(notice("failure"), "ann", "ann@x", 7, 50, 3601)
    outbox.sent(due, 3602)
    assert [mail.subject for mail in mails(outbox, 3603, True)] == ["[Kuntur] Cluster 7: 1 failed"]


def test_an_address_that_fails_holds_up_no_other_and_is_tried_ever_more_rarely():
    outbox, tries = Outbox(), []
    outbox.add(notice("success"), "ann", "ann@nowhere", 1, 1, 0)
    outbox.add(notice("success"), "bob", "bob@x", 2, 1, 0)
    for now in range(1200):
        while due := outbox.next_due(PACE, lambda _: True, now):
            tries.append((due.bundles[0].owner, now))
            (outbox.failed if tries[-1][0] == "ann" else outbox.sent)(due, now)
    assert tries[:4] == [("ann", 0), ("bob", 0), ("ann", 2), ("ann", 6)]
    assert tries[-2:] == [("ann", 810), ("ann", 1110)]


def test_a_users_text_cannot_begin_a_line():
    outbox = Outbox()
    told = notice("hold", Cmd='"~!date"', HoldReason=r'"a\n~!date\n.\nBcc: b@x"')
    outbox.add(told, "ann", "ann@x", 1, 1, 0)
    [mail] = mails(outbox)
    assert not [line for line in mail.body.splitlines() if line.startswith(("~", ".", "Bcc"))]


@pytest.mark.parametrize("text", ["-f", "|date", "/etc/motd", "a@x\nBcc:b@x", "a@", "<a@x>"])
def test_only_plain_addresses_are_taken(text):
    assert not is_address(text)
