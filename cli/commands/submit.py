"""condor_submit: builds jobs with `shared.submit`, and sends them to the schedd."""

import itertools
import re
import sys
from collections.abc import Callable, Sequence

import click

from ...shared.errors import KunturError
from ...shared.job.submission import Cluster
from ...shared.macros import Source
from ...shared.submit import Description, SubmitError, SubmitOptions, build, listing
from ...shared.submit.provenance import build_with_provenance
from ...shared.submit.values import cluster_ids
from ..laptop import pool_config, remote_option
from ..options import CondorCommand, flag, option, unsupported, without_effect
from ..output.warnings import warnings_last

_ASSIGNMENT = re.compile(r"\s*(\+?[\w.]+)\s*=(.*)", re.DOTALL)
_COUNT_THEN_FILE = re.compile(r"([0-9]+) (\S+)")


@click.command(cls=CondorCommand)
@click.argument("words", nargs=-1, metavar="[KEY=VALUE]... [FILE]")
@option("-file", shortest="-f", metavar="FILE", help="The submit file, whatever its name.")
@option(
    "-append",
    shortest="-a",
    multiple=True,
    metavar="LINE",
    help="Run this line before each queue statement. May be repeated.",
)
@option(
    "-queue",
    shortest="-q",
    greedy=True,
    metavar="WORDS",
    help="The queue statement, for a file that has none.",
)
@option("-batch-name", shortest="-bat", metavar="NAME", help="Set the jobs' batch name.")
@option("-batch-id", metavar="ID", help="Set the jobs' batch id.")
@option(
    "-after",
    multiple=True,
    phrase=r"[0-9]+\.[0-9]+ - [0-9]+\.[0-9]+",
    metavar="CLUSTER",
    help="Start the jobs once this cluster has succeeded; they are held if it fails. Takes what "
    "-terse prints, and may be repeated.",
)
@flag(
    "-interactive",
    shortest="-i",
    help="Wait for a slot, and open a shell there in place of the program. FILE may be left out.",
)
@flag("-terse", shortest="-te", help="Print only the ranges of job ids.")
@flag("-verbose", shortest="-v", help="Print every job's attributes.")
@option(
    "-dry-run",
    "-dump",
    shortest="-dr",
    modifiers=True,
    metavar="FILE",
    help="Write the jobs' attributes to FILE (- for stdout) and queue nothing. Needs no pool.",
)
@option("-maxjobs", shortest="-max", type=int, metavar="N", help="Refuse more than N jobs.")
@flag("-single-cluster", shortest="-si", help="Refuse more than one cluster.")
@flag("-disable", shortest="-dis", help="Do not check inputs and outputs.")
@flag("-unused", shortest="-u", help="Do not warn about unused lines.")
@flag(
    "-allow-crlf-script", shortest="-allow-crlf", help="Accept a script with Windows line endings."
)
@option("-name", shortest="-n", metavar="SCHEDD", help="Submit to this schedd.")
@remote_option
@option("-pool", shortest="-p", metavar="HOST", help="Find that schedd in this pool.")
@flag("-spool", shortest="-s", help="Copy the executable and inputs now; see condor_transfer_data.")
@without_effect("-factory", "Set max_materialize or max_idle.", shortest="-fac")
@without_effect("-debug", "Use -verbose or -dry-run to see the jobs.", shortest="-de")
@unsupported("-addr", "Name the schedd with -name.", shortest="-ad")
@unsupported("-capabilities", "The reference of submit keys lists them.", shortest="-cap")
def command(
    words: Sequence[str],
    file: str | None,
    append: Sequence[str],
    queue: str | None,
    batch_name: str | None,
    batch_id: str | None,
    after: Sequence[str],
    interactive: bool,
    terse: bool,
    verbose: bool,
    dry_run: str | None,
    maxjobs: int | None,
    single_cluster: bool,
    disable: bool,
    unused: bool,
    allow_crlf_script: bool,
    name: str | None,
    pool: str | None,
    spool: bool,
) -> None:
    """Queue the jobs that a submit file describes.

    Without FILE, or with -, the description is read from standard input; - implies -verbose. Each
    KEY=VALUE is set before it is read. Either every job is queued or, on any mistake, none is.
    """
    config = pool_config()
    options = SubmitOptions(
        warn=warnings_last(),
        dry_run=dry_run is not None,
        check_files=not disable,
        warn_unused=not unused,
        max_jobs=maxjobs,
        single_cluster=single_cluster,
    )
    flags = {
        "batch_name": batch_name,
        "batch_id": batch_id,
        "after_clusters": _prerequisites(after),
        "allow_crlf_script": "true" if allow_crlf_script else None,
    }
    try:
        description = _description(words, file, queue, interactive)._replace(
            append=append, overrides=[(key, value) for key, value in flags.items() if value]
        )
        if interactive:
            description = description.as_interactive()
        if dry_run is None:
            from ...shared.client import Schedd
            from ...shared.client.why.submit_warnings import submit_with_warnings

            with Schedd(name, pool, config) as schedd:
                ahead = _sender(schedd.stage, keep=verbose or "-" in words)
                options = options._replace(on_growth=None if spool else ahead)
                if clusters := build_with_provenance(
                    description, config, schedd.new_cluster, options
                ):
                    for warning in submit_with_warnings(schedd, clusters, spool=spool):
                        options.warn(warning)
        else:
            clusters = build(description, config, itertools.count(1).__next__, options)
            _write_ads(clusters, dry_run)
    except SubmitError as error:
        raise KunturError(f"ERROR: {error}") from None
    _report(clusters, terse, verbose or "-" in words, dry_run is not None)
    if interactive and clusters and dry_run is None:
        from ...shared.client.interactive import run_interactive

        sys.stdout.flush()
        sys.exit(run_interactive(schedd, clusters[0].id))


def _prerequisites(after: Sequence[str]) -> str | None:
    """The value of `after_clusters` that adds these clusters to the description's own."""
    clusters = []
    for text in after:
        try:
            clusters += cluster_ids(text)
        except SubmitError as error:
            raise click.UsageError(f"-after {text!r}: {error.problem}") from None
    return " ".join(["$(after_clusters)", *map(str, clusters)]) if clusters else None


def _sender(stage: Callable[[Cluster], bool], keep: bool) -> Callable[[Cluster], None]:
    """A function that sends jobs as they are made. Without `keep`, only their number is kept."""
    forgotten: dict[int, int] = {}

    def send(cluster: Cluster) -> None:
        if stage(cluster) and not keep:
            first, forgotten[cluster.id] = forgotten.get(cluster.id, 0), len(cluster.jobs)
            cluster.jobs[first:] = [{}] * (len(cluster.jobs) - first)

    return send


def _description(
    words: Sequence[str], file: str | None, queue: str | None, interactive: bool
) -> Description:
    macros, files = [], [file] if file else []
    for word in words:
        if match := _ASSIGNMENT.fullmatch(word):
            macros.append((match[1], match[2].strip()))
        else:
            files.append(word)
    if queue and not files and (match := _COUNT_THEN_FILE.fullmatch(queue)):
        queue, files = match[1], [match[2]]
    if len(files) > 1:
        raise click.UsageError(f"expected one submit file, not {' and '.join(files)}")
    if files and files[0] != "-":
        description = Description.from_file(files[0])
    elif files or (queue is None and not interactive):
        description = Description.from_source(Source.from_stream(sys.stdin.buffer, "<stdin>"))
    else:
        description = Description(name="<command line>")
    return description._replace(macros=macros, queue=queue)


def _write_ads(clusters: Sequence[Cluster], path: str) -> None:
    with click.open_file(path, "w", encoding="utf-8", errors="surrogateescape") as stream:
        stream.writelines(listing.dry_run_ads(clusters))


def _report(clusters: Sequence[Cluster], terse: bool, verbose: bool, dry_run: bool) -> None:
    if terse:
        sys.stdout.writelines(listing.id_ranges(clusters))
        return
    dots = "" if verbose else "." * sum(len(cluster.jobs) for cluster in clusters)
    print(f"{'Dry-Run' if dry_run else 'Submitting'} job(s){dots}")
    if verbose:
        sys.stdout.writelines(listing.full_ads(clusters))
    sys.stdout.writelines(listing.totals(clusters, "dry-run" if dry_run else "submitted"))
