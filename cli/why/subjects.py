"""How a command line names what is to be explained."""

import os

from ...shared.classad import literal
from ...shared.client import Schedd, Selection
from ...shared.errors import KunturError
from ...shared.job.ids import JobId
from ..selecting import is_id, select
from .dag import LOG_SUFFIX


def find_subject(schedd: Schedd, word: str) -> JobId | int:
    """A job, a cluster, or the caller's latest run of a DAG file."""
    if is_id(word):
        named = select([word])
        return JobId(*named.jobs[0]) if named.jobs else named.clusters[0]
    if not os.path.isfile(word):
        raise KunturError(f"{word} is not a job like 12.3, a cluster like 12, or a DAG's file.")
    folder, name = os.path.split(os.path.abspath(word + LOG_SUFFIX))
    ending = f"substr(UserLog, -size({literal(f'/{name}')})) =?= {literal(f'/{name}')}"
    runs = Selection(owners=[schedd.info().user], constraint=ending)
    for ask in (schedd.query, schedd.history):
        for job in ask(runs, ["ClusterId", "UserLog"]):
            if os.path.realpath(os.path.dirname(job.string("UserLog"))) == os.path.realpath(folder):
                return job.integer("ClusterId")
    raise KunturError(
        f"You have not submitted {word} as a DAG to this pool. "
        "Other jobs go by their numbers, which condor_q and condor_history show."
    )
