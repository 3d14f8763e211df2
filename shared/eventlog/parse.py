"""Turns the bytes of one event, in any style, into an `Event`."""

import re
import time
from datetime import datetime
from functools import lru_cache
from typing import Any

from .events import Event, EventType

_TYPES = {int(each): each for each in EventType}
_TEXT_HEADER = re.compile(
    rb"(\d{3}) \((\d{1,18})\.(-?\d{1,18})\.-?\d+\) ([\d/-]+[ T][\d:.]+(?:Z|[-+][\d:]+)?) ?"
)
_IDENTITY = ("EventTypeNumber", "Cluster", "Proc", "EventTime")
_XML_IDENTITY = [re.compile(rb'<a n="%s"><\w>([^<]*)' % name.encode()) for name in _IDENTITY]
_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*(\d{1,3} ?\Z|\d{3} \(|<|\{|\Z)")


def could_open_an_event(text: bytes) -> bool:
    return _OPENING.match(text) is not None


def parse_event(record: bytes, details: bool = True) -> Event | None:
    """The event that `record` ends with, or None if it is not one.

    What comes before the event's first line, such as a torn event or a prologue, is ignored.
    A kind of event newer than this code has the type NONE.
    """
    try:
        if record.endswith((b".\n", b".\r\n")):
            return _from_text(record, details)
        if record.endswith((b">\n", b">\r\n")):
            return _from_xml(record[max(record.rfind(b"\n<c>"), record.index(b"<c>")) :], details)
        return _from_json(record[max(record.rfind(b"\n{"), record.index(b"{")) :], details)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError, SyntaxError):
        return None


def _from_text(record: bytes, details: bool) -> Event | None:
    # The lines inside an event are indented, and the number of every event starts with 0.
    header = _TEXT_HEADER.match(record, record.rfind(b"\n0") + 1) or _TEXT_HEADER.search(record)
    if header is None:
        return None
    event = _event(*header.groups())
    if details:
        from .text_details import read_details

        body = record[header.end() :].decode(errors="replace").replace("\r\n", "\n")
        event.details.update(read_details(event.type, body.split("\n")[:-2]))
    return event


def _from_xml(record: bytes, details: bool) -> Event | None:
    identity = [found[1] for pattern in _XML_IDENTITY if (found := pattern.search(record))]
    if len(identity) < len(_IDENTITY):
        return None
    event = _event(*identity)
    if details:
        from .ad_details import details_of, read_xml

        event.details.update(details_of(read_xml(record.decode(errors="replace"))))
    return event


def _from_json(record: bytes, details: bool) -> Event:
    import json

    ad: dict[str, Any] = json.loads(record.decode(errors="replace"))
    event = _event(*(str(ad[name]).encode() for name in _IDENTITY))
    if details:
        from .ad_details import details_of

        event.details.update(details_of(ad))
    return event


def _event(number: bytes, cluster: bytes, proc: bytes, stamp: bytes) -> Event:
    return Event(_TYPES.get(int(number), EventType.NONE), int(cluster), int(proc), _time(stamp), {})


@lru_cache(maxsize=256)
def _time(stamp: bytes) -> float:
    text = stamp.decode().replace("/", "-")
    if b"/" not in stamp:
        return datetime.fromisoformat(text).timestamp()
    # Before version 8.8 HTCondor wrote no year: take the latest in which the day has come.
    year = time.localtime().tm_year - (text[:5] > time.strftime("%m-%d"))
    if text.startswith("02-29"):
        year -= year % 4
    return datetime.fromisoformat(f"{year}-{text}").timestamp()
