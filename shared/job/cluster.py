"""A cluster of jobs on its way from a submit description to the queue."""

from typing import NamedTuple

from ..classad import Attributes


class Cluster(NamedTuple):
    id: int
    ad: Attributes
    # By ProcId, what each job has different from `ad`; "undefined" for what it lacks.
    jobs: list[Attributes]
