"""What a mail says."""

from collections import Counter
from typing import NamedTuple

from ....shared.job.consumption import Consumption
from .notices import Notice
from .outbox import Bundle, Letter

_LISTED_IN_ALL = 50


class Mail(NamedTuple):
    recipient: str
    subject: str
    body: str


def compose(letter: Letter, host: str, used: Consumption | None = None) -> Mail:
    first = letter.bundles[0]
    subject, lines = _digest(letter.bundles) if letter.is_digest else _single(first.notices[0])
    if used:
        lines += ["", f"Cluster {first.cluster} has finished.", *used.lines()]
    opening = f"This is an automated mail from Kuntur on {host}, about jobs of {first.owner}."
    body = "".join(f"{_printable(line)}\n" for line in [opening, "", *lines])
    return Mail(first.recipient, _printable(f"[Kuntur] {subject}"), body)


def _single(notice: Notice) -> tuple[str, list[str]]:
    # Users' text never begins a line, where a `mail` program could take ~ for a command.
    lines = [f"Job {notice.job}", f"    {notice.command}", f"    {notice.story}", ""]
    outcome = "put on hold" if notice.outcome == "held" else notice.outcome
    return f"Job {notice.job} {outcome}", lines + [f"  {line}" for line in notice.details]


def _digest(bundles: list[Bundle]) -> tuple[str, list[str]]:
    counts = sum((Counter(bundle.counts) for bundle in bundles), Counter[str]())
    tally = ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())
    clusters = sorted({bundle.cluster for bundle in bundles})
    about = f"Cluster {clusters[0]}" if len(clusters) == 1 else f"{len(clusters)} clusters"
    notices = [notice for bundle in bundles for notice in bundle.notices]
    listed = sorted(notices, key=lambda notice: not notice.is_trouble)[:_LISTED_IN_ALL]
    lines = [f"{about}: {tally}.", "", *(f"Job {notice.job} {notice.story}" for notice in listed)]
    if rest := counts.total() - len(listed):
        lines += ["", f"And {rest} more, which condor_q and condor_history show."]
    return f"{about}: {tally}", lines


def _printable(line: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in line)
