"""What a gang's nodes leave in the ad and the log of its first job."""

from .change import Change, Refusal
from .happenings import NodeNews


def node_news(change: Change, news: NodeNews) -> Refusal | None:
    if news.slots is None:
        change.retire("RemoteHosts")
        change.set(CurrentHosts=0)
    elif news.slots:
        hosts = ",".join(news.slots)
        change.set(RemoteHosts=hosts, AllRemoteHosts=hosts, CurrentHosts=len(news.slots))
    change.events += news.events
    return None
