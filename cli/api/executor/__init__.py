"""A `concurrent.futures` executor that runs each call as a job.

A `Parcel` holds the files of one cluster of calls, as `pickles` and `modules` make them. `runner`
is the program of each job, and the `Follower` turns the jobs' events into their futures' outcomes.
"""

from .executor import Executor

__all__ = ["Executor"]
