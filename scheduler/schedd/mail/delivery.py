"""Handing a mail to the MAIL program or an SMTP server. These calls block."""

import smtplib
import ssl
import subprocess
import tempfile
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from typing import NamedTuple

from .wording import Mail

_TIMEOUT_SECONDS = 30
_COMPLAINT_BYTES = 300


class Route(NamedTuple):
    program: str
    server: str  # host or host:port; if set, it is used instead of the program
    starttls: bool
    sender: str


class RejectedError(Exception):
    """Trying this mail again would be of no use."""


def send(mail: Mail, route: Route) -> None:
    """Raises OSError if it may work later."""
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


def _send_by_smtp(mail: Mail, route: Route) -> None:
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
