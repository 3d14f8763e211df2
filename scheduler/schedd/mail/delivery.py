"""Writes a mail, sends it, and records failures for `kuntur doctor`. Sending blocks."""

import smtplib
import ssl
import subprocess
import tempfile
from collections import Counter
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path
from typing import NamedTuple

import msgspec

from ....shared.job.usage import ClusterUsage
from ....shared.system.atomic import write_atomically
from .outbox import DueMail, MailNotice, NoticeBundle

_LISTED_IN_ALL = 50
_TIMEOUT_SECONDS = 30
_COMPLAINT_BYTES = 300


class Mail(NamedTuple):
    """A mail that is ready to send."""

    recipient: str
    subject: str
    body: str


def compose(due: DueMail, host: str, used: ClusterUsage | None = None) -> Mail:
    first = due.bundles[0]
    subject, lines = _digest(due.bundles) if due.is_digest else _single(first.notices[0])
    if used:
        lines += ["", f"Cluster {first.cluster} has finished.", *used.lines()]
    opening = f"This is an automated mail from Kuntur on {host}, about jobs of {first.owner}."
    body = "".join(f"{_printable(line)}\n" for line in [opening, "", *lines])
    return Mail(first.recipient, _printable(f"[Kuntur] {subject}"), body)


def _single(notice: MailNotice) -> tuple[str, list[str]]:
    # Users' text never begins a line, where a `mail` program could take ~ for a command.
    lines = [f"Job {notice.job}", f"    {notice.command}", f"    {notice.story}", ""]
    outcome = "put on hold" if notice.outcome == "held" else notice.outcome
    return f"Job {notice.job} {outcome}", lines + [f"  {line}" for line in notice.details]


def _digest(bundles: list[NoticeBundle]) -> tuple[str, list[str]]:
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


class MailRoute(NamedTuple):
    """The settings that say how mail is sent."""

    program: str
    server: str  # host or host:port; if set, it is used instead of the program
    starttls: bool
    sender: str


class RejectedError(Exception):
    """Trying this mail again would be of no use."""


def send(mail: Mail, route: MailRoute) -> None:
    """Send a mail. Raises OSError if it may work later, and RejectedError if not."""
    if route.server:
        _send_by_smtp(mail, route)
    else:
        _send_by_program(mail, route.program)


def _send_by_program(mail: Mail, program: str) -> None:
    # Not a pipe, which a child that delivers in the background would keep open.
    with tempfile.TemporaryFile() as complaints:
        try:
            status = subprocess.run(
                [program, "-s", mail.subject, mail.recipient],
                input=mail.body.encode(),
                stdout=subprocess.DEVNULL,
                stderr=complaints,
                timeout=_TIMEOUT_SECONDS,
                check=False,
            ).returncode
        except subprocess.TimeoutExpired:
            raise OSError(f"{program} did not end within {_TIMEOUT_SECONDS} s") from None
        except OSError as error:
            raise OSError(f"cannot run {program}: {error.strerror}") from None
        if status:
            complaints.seek(0)
            words = complaints.read(_COMPLAINT_BYTES).decode(errors="replace").split()
            raise OSError(f"{program} exited with status {status}. {' '.join(words)}".strip())


def _send_by_smtp(mail: Mail, route: MailRoute) -> None:
    message = EmailMessage()
    message["From"] = route.sender
    message["To"] = mail.recipient
    message["Subject"] = mail.subject
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain=route.sender.rpartition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(mail.body)
    host, _, port = route.server.partition(":")
    try:
        with smtplib.SMTP(host, int(port or 25), "localhost", _TIMEOUT_SECONDS) as server:
            if route.starttls:
                server.starttls(context=ssl.create_default_context())
            server.send_message(message)
    except smtplib.SMTPRecipientsRefused as error:
        if all(code >= 500 for code, _ in error.recipients.values()):
            raise RejectedError(str(error)) from None
        raise
    except smtplib.SMTPDataError as error:
        if error.smtp_code >= 500:
            raise RejectedError(str(error)) from None
        raise


FILE_NAME = "mail-failures.json"  # in LOG

_KEPT_SECONDS = 7 * 24 * 3600
_MAX_KEPT = 100


class MailFailure(msgspec.Struct, frozen=True):
    """The latest failure of mail to one address, since any last reached it."""

    recipient: str
    time: float
    error: str
    is_dropped: bool  # it will not be tried again


def read_failures(path: Path, now: float) -> list[MailFailure]:
    """Return the failures of the last week, oldest first."""
    try:
        failures = msgspec.json.decode(path.read_bytes(), type=list[MailFailure])
    except (FileNotFoundError, msgspec.DecodeError):
        return []
    return [each for each in failures if now - each.time < _KEPT_SECONDS]


def note_outcome(path: Path, recipient: str, failure: MailFailure | None, now: float) -> None:
    """Record a recipient's latest failure, or with None that mail has reached them."""
    before = read_failures(path, now)
    after = [each for each in before if each.recipient != recipient]
    after += [failure] if failure else []
    if after != before:
        # Private, since it holds users' addresses.
        write_atomically(path, msgspec.json.encode(after[-_MAX_KEPT:]), mode=0o600, durable=False)
