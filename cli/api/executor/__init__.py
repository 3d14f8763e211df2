"""A `concurrent.futures` executor that runs each call as a job.

A `Parcel` holds the files of one cluster of calls, `runner` is the program of each job, and the
`Follower` turns the jobs' events into the outcomes of their futures.
"""

from .executor import Executor

__all__ = ["Executor"]
