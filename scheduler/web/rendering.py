"""Templates, and how values are written in them. Everything is escaped."""

import re
import time

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ...shared.client.text import join_names, plural
from ...shared.version import VERSION

# A state is never told by its colour alone.
MARKS = {
    **dict.fromkeys(("done", "succeeded"), "✓"),
    **dict.fromkeys(("held", "suspended", "owner"), "■"),
    **dict.fromkeys(("idle", "free"), "○"),
    **dict.fromkeys(("futile", "removed", "draining"), "⊘"),
    **dict.fromkeys(("running", "busy"), "●"),
    **dict.fromkeys(("failed", "aside"), "✕"),
    "partly": "◐",
    "script": "»",
    "waiting": "⋯",
}

# Control characters, marks that reverse text, and bytes that were not UTF-8.
_UNSHOWABLE = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LATEST_TIME = 2**35


def render(template: str, /, **values: object) -> str:
    return _UNSHOWABLE.sub("\ufffd", _TEMPLATES.get_template(template).render(values))


def count(number: float) -> str:
    return f"{number:,.0f}"


def size(amount: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(amount) < 1024 or unit == "TiB":
            break
        amount /= 1024
    return f"{amount:,.1f}".removesuffix(".0") + f" {unit}"


def span(seconds: int) -> str:
    minutes, seconds = divmod(max(seconds, 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def clock(seconds: float, style: str = "%b %-d, %H:%M:%S") -> str:
    return time.strftime(style, time.localtime(seconds)) if 0 < seconds < _LATEST_TIME else ""


def moment(seconds: float) -> Markup:
    """The server's time of day, with the date unless that is today."""
    is_today = clock(seconds, "%F") == clock(time.time(), "%F")
    short = clock(seconds, "%H:%M:%S" if is_today else "%b %-d, %H:%M")
    return Markup('<time datetime="{}" title="{}">{}</time>').format(
        clock(seconds, "%FT%T%z"), clock(seconds, "%F %T %Z"), short
    )


def percent(part: float, whole: float) -> float:
    return round(max(0, min(100, 100 * part / whole)), 2) if whole > 0 else 0


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    each.__name__: each for each in (count, plural, size, span, moment, percent, join_names)
}
_TEMPLATES.globals |= {"marks": MARKS, "version": VERSION}
