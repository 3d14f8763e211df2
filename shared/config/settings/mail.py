"""Mail"""

import re

from ..setting import Setting, at_least, boolean, integer, text


def host_and_port(value: str) -> str:
    if value and not re.fullmatch(r"[\w-]+(\.[\w-]+)*(:[0-9]{1,5})?", value, re.ASCII):
        raise ValueError("expected HOST or HOST:PORT")
    return value


MAIL = Setting(
    "MAIL", text, "mail", "The program that sends mail, run as `MAIL -s SUBJECT ADDRESS`."
)
SMTP_SERVER = Setting(
    "SMTP_SERVER", host_and_port, "", "A mail server, as `HOST[:PORT]`, to use instead of `MAIL`."
)
SMTP_STARTTLS = Setting(
    "SMTP_STARTTLS", boolean, "false", "Whether to require TLS, with a valid certificate, of it."
)
MAIL_FROM = Setting("MAIL_FROM", text, "kuntur@$(EMAIL_DOMAIN)", "The sender of mail by SMTP.")
EMAIL_DOMAIN = Setting(
    "EMAIL_DOMAIN", text, "$(UID_DOMAIN)", "The domain of an address that is given without one."
)
MAIL_DIGEST_JOBS = Setting(
    "MAIL_DIGEST_JOBS",
    at_least(1, integer),
    "10",
    "A cluster of this many jobs or more gets digests instead of a mail for each job.",
)
MAIL_DIGEST_INTERVAL = Setting(
    "MAIL_DIGEST_INTERVAL",
    at_least(1, integer),
    "3600",
    "The longest wait for a digest, in seconds.",
)
MAX_MAILS_PER_HOUR = Setting(
    "MAX_MAILS_PER_HOUR",
    at_least(0, integer),
    "20",
    "Past this many mails about one user's jobs in an hour, the rest wait for a digest.",
)
