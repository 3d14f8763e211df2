"""Job policy: the expressions, a job's own and the pool's, that hold, release and remove it."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from ....shared.classad import ClassAd, is_true, parse
from ....shared.job.status import HoldCode, JobStatus
from ..jobs import Job
from .events import FINAL, HoldJob, JobEvent, RecheckLeaveInQueue, ReleaseJob, RemoveJob, VacateJob

PolicyAction = Literal["hold", "release", "remove", "vacate"]


class PolicyRule(NamedTuple):
    """One policy expression, with the expressions for its reason and subcode."""

    action: PolicyAction
    name: str  # of the job attribute or the setting
    condition: str
    reason: str
    subcode: str
    is_system: bool = False


class RunAgain(NamedTuple):
    """OnExitRemove's decision that a job which has exited stays in the queue."""

    reason: str


def _own_rule(action: PolicyAction, name: str) -> PolicyRule:
    return PolicyRule(action, name, name, f"{name}Reason", f"{name}SubCode")


_ON_EXIT_HOLD = _own_rule("hold", "OnExitHold")
_OWN_PERIODIC = (
    _own_rule("hold", "PeriodicHold"),
    _own_rule("release", "PeriodicRelease"),
    _own_rule("remove", "PeriodicRemove"),
    _own_rule("vacate", "PeriodicVacate"),
)
_DURATIONS = (
    ("AllowedJobDuration", "ShadowBday", "job", HoldCode.JOB_DURATION_EXCEEDED),
    (
        "AllowedExecuteDuration",
        "JobCurrentStartExecutingDate",
        "execute",
        HoldCode.JOB_EXECUTE_EXCEEDED,
    ),
)
_WATCHED_NAMES = (
    *(rule.name.lower() for rule in _OWN_PERIODIC),
    *(limit.lower() for limit, *_ in _DURATIONS),
    "leavejobinqueue",
)
POLICY_KEYS = frozenset(_WATCHED_NAMES)  # all that `has_periodic_policy` reads
# As in HTCondor, policy does not undo condor_hold. Nor does it undo a hold for others' failure.
_NEVER_AUTO_RELEASED = (
    HoldCode.USER_REQUEST,
    HoldCode.CANARIES_FAILED,
    HoldCode.PREREQUISITE_FAILED,
)
_ERROR_CODES = (1, 2, 3)
_CHECKPOINT_CODE = 85  # by HTCondor's convention, "I have saved my state"
_APPLIES_IN = {
    "hold": (JobStatus.IDLE, JobStatus.RUNNING, JobStatus.SUSPENDED),
    "release": (JobStatus.HELD,),
    "remove": tuple(set(JobStatus) - {JobStatus.REMOVED}),
    "vacate": (JobStatus.RUNNING, JobStatus.SUSPENDED),
}


def has_periodic_policy(ad: ClassAd) -> bool:
    return any(ad.find(name) not in (None, "false", "undefined") for name in _WATCHED_NAMES)


def periodic_event(job: Job, system_rules: Iterable[PolicyRule], now: float) -> JobEvent | None:
    """Return what periodic policy asks for now, if anything."""
    ad = job.ad
    if began := ad.integer("ShadowBday"):
        ad = ClassAd(parent=job.ad)
        ad.set("RemoteWallClockTime", job.ad.real("RemoteWallClockTime") + int(now) - began)
    if job.status in _APPLIES_IN["vacate"] and (order := next(_overruns(ad, now), None)):
        return order
    may_release = ad.integer("HoldReasonCode") not in _NEVER_AUTO_RELEASED
    for rule in (*_OWN_PERIODIC, *system_rules):
        applies = job.status in _APPLIES_IN[rule.action]
        if applies and (may_release or rule.action != "release") and _fires(rule, ad):
            return _order(rule, ad)
    return RecheckLeaveInQueue() if job.status in FINAL else None


def releases_in_time(held: ClassAd, system_rules: Iterable[PolicyRule]) -> bool:
    """Whether policy would release the job now, or once it has been held for long enough."""
    if held.integer("HoldReasonCode") in _NEVER_AUTO_RELEASED:
        return False
    later = ClassAd({"EnteredCurrentStatus": "0"}, held)
    rules = (rule for rule in (*_OWN_PERIODIC, *system_rules) if rule.action == "release")
    return any(_fires(rule, held) or _fires(rule, later) for rule in rules)


def at_exit(ad: ClassAd) -> HoldJob | RemoveJob | RunAgain | None:
    """Return what policy does with a job whose exit is recorded in `ad`; None if it completes."""
    for rule in (*_OWN_PERIODIC, _ON_EXIT_HOLD):
        if rule.action in ("hold", "remove") and rule.name in ad and _fires(rule, ad):
            order = _order(rule, ad)
            assert isinstance(order, HoldJob | RemoveJob)
            return order
    if ad.boolean("OnExitRemove", True):
        return None
    text = ad.text("OnExitRemove")
    return RunAgain(f"The job attribute OnExitRemove expression '{text}' evaluated to FALSE")


def asks_to_run_again(ad: ClassAd) -> bool:
    """Whether the exit recorded in `ad` is the job's way to be restarted, and so no failure.

    It is if the job's policy keeps it for this code, and would let it go after a plain error.
    """
    code = ad.evaluate("ExitCode")
    if not isinstance(code, int) or at_exit(ad) is None:
        return False
    others = (ClassAd({"ExitCode": str(other)}, ad) for other in _ERROR_CODES if other != code)
    return code == _CHECKPOINT_CODE or all(at_exit(other) is None for other in others)


def _overruns(ad: ClassAd, now: float) -> Iterator[HoldJob]:
    for limit_name, since_name, kind, code in _DURATIONS:
        limit, since = ad.integer(limit_name, -1), ad.integer(since_name)
        if limit >= 0 and since and int(now) - since > limit:
            minutes, seconds = divmod(limit, 60)
            hours, minutes = divmod(minutes, 60)
            days = f"{hours // 24}+" if hours >= 24 else ""
            allowed = f"{days}{hours % 24:02}:{minutes:02}:{seconds:02}"
            yield HoldJob(code, f"The job exceeded allowed {kind} duration of {allowed}")


def _fires(rule: PolicyRule, ad: ClassAd) -> bool:
    return is_true(parse(rule.condition).evaluate(ad))


def _order(rule: PolicyRule, ad: ClassAd) -> HoldJob | ReleaseJob | RemoveJob | VacateJob:
    reason = parse(rule.reason).evaluate(ad)
    if not reason or not isinstance(reason, str):
        kind = "system macro" if rule.is_system else "job attribute"
        text = rule.condition if rule.is_system else ad.text(rule.name)
        reason = f"The {kind} {rule.name} expression '{text}' evaluated to TRUE"
    match rule.action:
        case "hold":
            subcode = parse(rule.subcode).evaluate(ad)
            code = HoldCode.SYSTEM_POLICY if rule.is_system else HoldCode.JOB_POLICY
            return HoldJob(code, reason, int(subcode) if isinstance(subcode, int) else 0)
        case "release":
            return ReleaseJob(reason)
        case "remove":
            return RemoveJob(reason)
        case "vacate":
            return VacateJob()
