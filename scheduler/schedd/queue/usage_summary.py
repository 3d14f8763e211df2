"""Gathering a cluster's jobs, queued and past, for the summary of what they used."""

import json
from collections import Counter

from ...shared.classad import ClassAd
from ...shared.client.requests import Selection
from ...shared.job.consumption import ATTRIBUTES, Consumption, Ledger
from ...shared.job.status import JobStatus
from .clerk import Clerk
from .pacing import in_turns


async def consumption_of(clerk: Clerk, cluster_id: int) -> Consumption | None:
    selection = Selection(clusters=[cluster_id])
    if cluster := clerk.queue.clusters.get(cluster_id):
        shared = cluster.ad
    elif past := await anext(clerk.history.named(selection, forwards=True), None):
        shared = past.ad.parent or past.ad
    else:
        return None
    ledger, seen = Ledger(shared), set()
    async for job in in_turns(clerk.queue.named(selection)):
        if job.status == JobStatus.COMPLETED:
            seen.add(job.id)
            ledger.add(job.ad)
    alike: Counter[str] = Counter()
    async for job_id, texts in clerk.history.texts(selection, ATTRIBUTES):
        if job_id not in seen:
            alike[texts] += 1
    async for texts, number in in_turns(alike.items()):
        own = zip(ATTRIBUTES, json.loads(texts), strict=True)
        ledger.add(ClassAd({name: text for name, text in own if text is not None}, shared), number)
    return ledger.consumption()
