"""Reading jobs, as dictionaries of plain values."""

from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from typing import Any

from ...shared.classad import ERROR, UNDEFINED, AbsTime, ClassAd, RelTime, Value, parse
from ...shared.client import Schedd
from ...shared.job.ids import JobId
from .naming import Jobs, select

ID_ATTRIBUTES = ("ClusterId", "ProcId")


def query(
    jobs: Jobs | None = None,
    *,
    constraint: str = "",
    attributes: Iterable[str] | None = None,
    limit: int | None = None,
) -> list[dict[str, Any]]:
    """The jobs in the queue, in order of id; everyone's, unless `jobs` or `constraint` says less.

    `attributes` are the names or expressions to give for each job; by default all that it has.
    """
    view = View(attributes)
    with Schedd() as schedd:
        return list(map(view.of, schedd.query(select(jobs, constraint), view.names, limit)))


def history(
    jobs: Jobs | None = None,
    *,
    constraint: str = "",
    attributes: Iterable[str] | None = None,
    limit: int | None = None,
) -> list[dict[str, Any]]:
    """Like `query`, for the jobs that have left the queue, the last to leave first."""
    view = View(attributes)
    with Schedd() as schedd:
        return list(map(view.of, schedd.history(select(jobs, constraint), view.names, limit)))


class View:
    """The part of each job that a caller has asked for."""

    def __init__(self, attributes: Iterable[str] | None) -> None:
        if isinstance(attributes, str):
            attributes = [attributes]
        self.names = None if attributes is None else list(attributes)
        self._expressions = {name: parse(name) for name in self.names or ()}

    def of(self, ad: ClassAd) -> dict[str, Any]:
        if self.names is None:
            return _whole(ad)
        return {name: _plain(expr.evaluate(ad)) for name, expr in self._expressions.items()}


def id_of(ad: ClassAd) -> JobId:
    return JobId(*map(ad.integer, ID_ATTRIBUTES))


def _whole(ad: ClassAd, outer: tuple[object, ...] = ()) -> dict[str, Any]:
    attributes = ad.attributes()
    return {name: _plain(ad.evaluate(name), (*outer, attributes)) for name in attributes}


def _plain(value: Value, outer: tuple[object, ...] = ()) -> object:
    """None for what Python cannot hold: a time out of its range, or an ad within itself."""
    try:
        match value:
            case ClassAd():
                return None if value.attributes() in outer else _whole(value, outer)
            case list():
                return [_plain(each, outer) for each in value]
            case AbsTime(seconds, offset):
                return datetime.fromtimestamp(seconds, timezone(timedelta(seconds=offset)))
            case RelTime(length):
                return timedelta(seconds=length)
    except (ValueError, OverflowError):
        return None
    return None if value is UNDEFINED or value is ERROR else value
