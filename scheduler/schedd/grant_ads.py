"""Lets the granted jobs of like clusters travel as a sweep's do: with one ad between them."""

from collections import Counter, defaultdict

from ...shared.classad import Attributes
from ...shared.protocol.matching import Grant


def share_cluster_ads(grants: list[Grant], clusters: dict[int, Attributes]) -> None:
    """Replace like clusters' ads with one, and move what differs into the grants' own ads.

    The shared ad has only what they all agree in, so no machine learns of a job that it is not
    sent. A cluster of several grants keeps its ad, as they would each repeat the differences.
    """
    counts = Counter(grant.cluster for grant in grants)
    kinds: defaultdict[tuple[str, ...], list[Grant]] = defaultdict(list)
    for grant in grants:
        if counts[grant.cluster] == 1:
            ad = clusters[grant.cluster]
            kinds[ad.get("Owner", ""), *ad].append(grant)
    for alike in kinds.values():
        if len(alike) > 1:
            _share(alike, clusters)


def _share(alike: list[Grant], clusters: dict[int, Attributes]) -> None:
    ads, first = [clusters.pop(grant.cluster) for grant in alike], alike[0].cluster
    columns = zip(ads[0], zip(*map(dict.values, ads), strict=True), strict=True)
    differing = [name for name, texts in columns if texts.count(texts[0]) < len(texts)]
    for grant, ad in zip(alike, ads, strict=True):
        grant.cluster, grant.ad = first, {name: ad.pop(name) for name in differing} | grant.ad
    clusters[first] = ads[0]
