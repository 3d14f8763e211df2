"""Whom a job is charged to, and which pool-wide limits it counts against."""

import os
import pwd
import re

from .. import keys
from ..draft import Draft

_NICE_GROUP = "nice-user"
_LIMIT = re.compile(r"[a-z_]\w*(\.[a-z_]\w*)?(:\S*)?", re.ASCII)


def groups(job: Draft) -> None:
    group, user, nice = job[keys.ACCOUNTING_GROUP], job[keys.ACCOUNTING_USER], job[keys.NICE_USER]
    for key, name in ((keys.ACCOUNTING_GROUP, group), (keys.ACCOUNTING_USER, user)):
        if name and len(name.split()) > 1:
            raise job.error(key, f"{key.name} = {name}: a name has no spaces")
    if nice and group:
        job.warn(keys.NICE_USER, "nice_user has no effect together with accounting_group")
    job.set("MaxJobRetirementTime", job[keys.RETIREMENT_TIME] or (0 if nice else None))
    group = group or (_NICE_GROUP if nice else None)
    if group or user:
        user = user or _submitter()
        job.set("AcctGroup", group)
        job.set("AcctGroupUser", user)
        job.set("AccountingGroup", f"{group}.{user}" if group else user)


def _submitter() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def concurrency_limits(job: Draft) -> None:
    key = keys.CONCURRENCY_LIMITS
    limits = sorted(limit.lower() for limit in job[key] or [])
    computed = job[keys.CONCURRENCY_EXPRESSION]
    if limits and computed:
        raise job.error(key, "give concurrency_limits or concurrency_limits_expr, not both")
    for limit in limits:
        if not _LIMIT.fullmatch(limit):
            raise job.error(key, f"concurrency_limits: `{limit}` is not `name` or `name:count`")
    job.set("ConcurrencyLimits", ",".join(limits) or computed)
