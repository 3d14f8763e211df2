"""Settings of the commands and the web pages."""

from ..setting import Setting, at_least, boolean, duration, optional, path, text

## Commands
CONDOR_Q_ONLY_MY_JOBS = Setting("CONDOR_Q_ONLY_MY_JOBS", boolean, "true")
"""Whether `condor_q` shows only the caller's jobs unless it is given `-allusers`."""
CONDOR_Q_DASH_BATCH_IS_DEFAULT = Setting("CONDOR_Q_DASH_BATCH_IS_DEFAULT", boolean, "true")
"""Whether `condor_q` shows batches unless it is given `-nobatch`."""
JOB_STALLED_AFTER = Setting("JOB_STALLED_AFTER", at_least(1, duration), "600")
"""Seconds without CPU use or output after which `kuntur why` calls a running job stalled."""

## Web pages
WEB_LISTEN = Setting("WEB_LISTEN", text, "")
"""The `HOST:PORT` on which `kuntur web` listens. If empty, it listens on loopback, on port 8618 or
else on a free port."""
WEB_CERTIFICATE = Setting("WEB_CERTIFICATE", optional(path), "")
"""The PEM file with the web server's TLS certificate and chain. It is required unless the server
listens on loopback."""
WEB_KEY = Setting("WEB_KEY", optional(path), "")
"""The PEM file with the certificate's key, if that is a separate file."""
WEB_URL = Setting("WEB_URL", text, "")
"""The address at which users reach the pages, such as `https://submit.example.org:8618`. Login
links start with it."""
WEB_TOKEN_LIFETIME = Setting("WEB_TOKEN_LIFETIME", at_least(1, duration), "604800")
"""The longest life, in seconds, of a token from `kuntur web token`."""
