"""Turns the job ids, user names, DAG files and constraints that users type into selections."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from ..errors import KunturError
from ..job.ids import JobId
from ..job.status import Universe
from ..protocol.client.jobs import Selection
from .schedd import Schedd

_ID = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18})?)?")


def is_id(word: str) -> bool:
    return _ID.fullmatch(word) is not None


def parse_id(word: str) -> JobId | int | None:
    """The job of `12.3`, the cluster of `12` or `12.`, and None for any other word."""
    if not (found := _ID.fullmatch(word)):
        return None
    return JobId(int(found[1]), int(found[2])) if found[2] else int(found[1])


def select(words: Iterable[str], constraints: Iterable[str] = ()) -> Selection:
    """The selection of some words, each a job, a cluster or else a user, and typed constraints."""
    jobs, clusters, owners = [], [], []
    for word in dict.fromkeys(words):
        if (named := parse_id(word)) is None:
            owners.append(word.partition("@")[0])
        elif isinstance(named, JobId):
            jobs.append(named)
        else:
            clusters.append(named)
    return Selection(jobs, clusters, owners, all_of(map(expression, constraints)))


def expression(typed: str, role: str = "constraint") -> str:
    """An expression from a command line, where backslashes are plain, checked and in new syntax."""
    from ..classad import ClassAdSyntaxError, parse  # most commands have no expression
    from ..classad.formats import from_old_syntax

    text = from_old_syntax(typed)
    try:
        return str(parse(text))
    except ClassAdSyntaxError as error:
        raise KunturError(f'Error: Parse error in {role} expression "{typed}": {error}') from None


def all_of(conditions: Iterable[str]) -> str:
    given = [condition for condition in conditions if condition]
    return given[0] if len(given) == 1 else " && ".join(f"({condition})" for condition in given)


def narrowed(selection: Selection, condition: str) -> Selection:
    return selection._replace(constraint=all_of([selection.constraint, condition]))


def with_nodes(schedd: Schedd, selection: Selection) -> Selection:
    """Widen a selection that names a DAG's job to that DAG's nodes, and to theirs."""
    named = {*selection.clusters, *(cluster for cluster, _ in selection.jobs)}
    is_manager = f"JobUniverse == {Universe.SCHEDULER:d}"
    if not named or not list(schedd.query(Selection((), list(named), (), is_manager), [], 1)):
        return selection
    nodes: defaultdict[int, set[int]] = defaultdict(set)
    every_node = Selection(constraint="DAGManJobId isnt undefined")
    for job in schedd.query(every_node, ["ClusterId", "DAGManJobId"]):
        nodes[job.integer("DAGManJobId")].add(job.integer("ClusterId"))
    clusters, unvisited = set(selection.clusters), list(named)
    while unvisited:
        found = nodes.pop(unvisited.pop(), set())
        clusters |= found
        unvisited += found
    return selection._replace(clusters=sorted(clusters))


def find_job_or_cluster(schedd: Schedd, word: str) -> JobId | int:
    """A job, a cluster, or the caller's latest run of a DAG file."""
    if (named := parse_id(word)) is not None:
        return named
    if not os.path.isfile(word):
        raise KunturError(f"{word} is not a job like 12.3, a cluster like 12, or a DAG's file.")
    from ..classad import literal

    folder, name = os.path.split(os.path.abspath(f"{word}.dagman.log"))
    real: Callable[[str], str] = os.path.realpath
    if schedd.config.host:
        from .dag_folder.record import path_on_host

        folder, real = path_on_host(folder), os.path.normpath
    ending = f"substr(UserLog, -size({literal(f'/{name}')})) =?= {literal(f'/{name}')}"
    runs = Selection(owners=[schedd.info().user], constraint=ending)
    for ask in (schedd.query, schedd.history):
        for job in ask(runs, ["ClusterId", "UserLog"]):
            if real(os.path.dirname(job.string("UserLog"))) == real(folder):
                return job.integer("ClusterId")
    raise KunturError(
        f"You have not submitted {word} as a DAG to this pool. "
        "Other jobs go by their numbers, which condor_q and condor_history show."
    )
