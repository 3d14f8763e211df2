"""A `concurrent.futures` executor that runs each call as a job, whose program is `runner`."""

from .executor import Executor

__all__ = ["Executor"]
