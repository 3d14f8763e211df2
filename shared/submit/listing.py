"""Built jobs as text, in the layouts of HTCondor's `condor_submit`."""

from collections.abc import Iterator, Sequence

from ..classad import Attributes, parse
from ..classad.unparse import OLD
from ..job.submission import Cluster


def dry_run_ads(clusters: Sequence[Cluster]) -> Iterator[str]:
    """A cluster's first job in full; after it, only what each job has different."""
    for cluster in clusters:
        for number, job in enumerate(cluster.jobs):
            shared = {} if number else {"ClusterId": str(cluster.id), **cluster.ad}
            yield _lines({**shared, "ProcId": str(number), **job}, "=") + "\n"


def full_ads(clusters: Sequence[Cluster]) -> Iterator[str]:
    for cluster in clusters:
        for number, job in enumerate(cluster.jobs):
            ad = {**cluster.ad, **job, "ClusterId": str(cluster.id), "ProcId": str(number)}
            present = {name: ad[name] for name in sorted(ad) if ad[name] != "undefined"}
            yield f"\n** Proc {cluster.id}.{number}:\n{_lines(present, ' = ')}"


def id_ranges(clusters: Sequence[Cluster]) -> Iterator[str]:
    for cluster in clusters:
        yield f"{cluster.id}.0 - {cluster.id}.{len(cluster.jobs) - 1}\n"


def totals(clusters: Sequence[Cluster], verb: str) -> Iterator[str]:
    for cluster in clusters:
        yield f"{len(cluster.jobs)} job(s) {verb} to cluster {cluster.id}.\n"


def _lines(attributes: Attributes, equals: str) -> str:
    return "".join(f"{name}{equals}{_old_syntax(text)}\n" for name, text in attributes.items())


def _old_syntax(text: str) -> str:
    return OLD.node(parse(text).tree) if "\\" in text else text
