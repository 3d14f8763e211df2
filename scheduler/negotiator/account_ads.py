"""Accounts and groups as the ads that `condor_userprio` shows, under HTCondor's names."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ...shared.classad import Attributes, literal
from .accounts import Account
from .pool import Pool
from .quotas import Group
from .shares import Shares


def account_ads(pool: Pool, now: float) -> Iterator[Attributes]:
    """Each group, followed by its own users."""
    shares = pool.shares
    jobs = Counter(tenant.submitter for tenant in pool.supply.tenants())
    requested = Counter(shares.held)
    for want in pool.wants:
        requested[want.submitter] += want.cores * max(0, want.unmet)
    members: dict[Group, list[str]] = {group: [] for group in shares.groups}
    for name in shares.accounts:
        members[shares.group_of(name)].append(name)
    for group, names in members.items():
        if group.is_nice and not names:
            continue
        head = _of_group(group) | _usage([shares.accounts[name] for name in names])
        head["ResourcesUsed"] = sum(jobs[name] for name in names)
        head["Requested"] = float(sum(requested[name] for name in names))
        users = (_of_user(shares, name) | {"ResourcesUsed": jobs[name]} for name in names)
        for values in (head, *users):
            values |= {"MyType": "Accounting", "LastUpdate": int(now)}
            values["AccountingGroup"] = group.terms.name
            yield {name: literal(value) for name, value in values.items()}


def _of_group(group: Group) -> dict[str, object]:
    terms = group.terms
    return {
        "Name": terms.name,
        "IsAccountingGroup": True,
        "ConfigQuota": terms.fraction if terms.cores is None else terms.cores,
        "EffectiveQuota": group.own_quota,
        "SubtreeQuota": group.quota,
        "SurplusPolicy": "regroup"
        if terms.regroups
        else "byquota"
        if terms.accepts_surplus
        else "no",
        "PriorityFactor": terms.factor or 0.0,
        "WeightedResourcesUsed": float(group.own_held),
        "HierWeightedResourcesUsed": float(group.held),
    }


def _of_user(shares: Shares, name: str) -> dict[str, object]:
    account = shares.accounts[name]
    return {
        "Name": name,
        "IsAccountingGroup": False,
        "Priority": shares.priority(name),
        "PriorityFactor": shares.factor(name),
        "Floor": account.floor,
        "Ceiling": account.ceiling,
        "WeightedResourcesUsed": float(shares.held[name]),
        **_usage([account]),
    }


def _usage(accounts: Sequence[Account]) -> dict[str, object]:
    seconds = round(sum((account.core_seconds for account in accounts), 0.0), 3)
    return {
        "AccumulatedUsage": seconds,
        "WeightedAccumulatedUsage": seconds,
        "BeginUsageTime": int(min((a.first_used for a in accounts if a.first_used), default=0)),
        "LastUsageTime": int(max((account.last_used for account in accounts), default=0)),
    }
