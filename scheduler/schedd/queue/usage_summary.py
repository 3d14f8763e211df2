"""Sums up the resources that a cluster's jobs have used, from the queue and the history."""

import json
from collections import Counter

from ....shared.classad import ClassAd
from ....shared.job.status import JobStatus
from ....shared.job.usage import USAGE_ATTRIBUTES, ClusterUsage, ClusterUsageCollector
from ....shared.protocol.client.jobs import Selection
from ..pacing import in_turns
from .job_queue import JobQueue
from .outcomes import cluster_ad


async def cluster_usage(queue: JobQueue, cluster_id: int) -> ClusterUsage | None:
    selection = Selection(clusters=[cluster_id])
    if (shared := await cluster_ad(queue, cluster_id)) is None:
        return None
    usage, seen = ClusterUsageCollector(shared), set()
    async for job in in_turns(queue.index.select(selection)):
        if job.status == JobStatus.COMPLETED:
            seen.add(job.id)
            usage.add(job.ad)
    alike: Counter[str] = Counter()
    async for job_id, texts in queue.history.texts(selection, USAGE_ATTRIBUTES):
        if job_id not in seen:
            alike[texts] += 1
    async for texts, number in in_turns(alike.items()):
        own = zip(USAGE_ATTRIBUTES, json.loads(texts), strict=True)
        usage.add(ClassAd({name: text for name, text in own if text is not None}, shared), number)
    return usage.consumption()
