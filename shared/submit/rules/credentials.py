"""Rules that find and check the proxy and the bearer token that a job asks for."""

import os
import posixpath
import time
from typing import Any

from ...job.credentials import PROXY, TOKEN, TOKEN_VARIABLE, CredentialKind
from .. import keys
from ..draft import JobDraft
from ..keys import SubmitKey


def proxy(job: JobDraft) -> None:
    if name := _forced(job, PROXY) or job[keys.X509_PROXY]:
        _use(job, keys.X509_PROXY, PROXY, posixpath.join(job.string("Iwd"), name))
    elif job[keys.USE_X509_PROXY]:
        _discover(job, keys.USE_X509_PROXY, PROXY, ["/tmp/x509up_u"], is_needed=True)


def token(job: JobDraft) -> None:
    wanted = job[keys.USE_SCITOKENS]
    if wanted is False:
        return
    if name := _forced(job, TOKEN) or job[keys.SCITOKENS_FILE]:
        _use(job, keys.SCITOKENS_FILE, TOKEN, posixpath.join(job.string("Iwd"), name))
    elif wanted:
        folders = filter(None, [job.submission.options.environ.get("XDG_RUNTIME_DIR"), "/tmp"])
        stems = [f"{folder}/bt_u" for folder in folders]
        _discover(job, keys.USE_SCITOKENS, TOKEN, stems, is_needed=wanted is True)


def oauth_services(job: JobDraft) -> None:
    if job.string("OAuthServicesNeeded"):
        problem = (
            "use_oauth_services cannot be used: the pool does not fetch tokens. Save yours in a "
            "file, and name that with scitokens_file"
        )
        _refuse(job, keys.OAUTH_SERVICES, problem)


def _forced(job: JobDraft, kind: CredentialKind) -> str:
    """The path in a line such as `+x509userproxy = "..."`."""
    is_forced = job.spelling(kind.attribute) in job.forced
    return job.string(kind.attribute) if is_forced else ""


def _discover(
    job: JobDraft, key: SubmitKey[Any], kind: CredentialKind, stems: list[str], *, is_needed: bool
) -> None:
    """Use the file that the kind's variable names, or else a stem with the user's id after it."""
    environ = job.submission.options.environ
    usual = [f"{stem}{os.geteuid()}" for stem in stems] if os.name == "posix" else []
    if path := environ.get(kind.variable) or next(filter(_is_own_file, usual), None):
        _use(job, key, kind, posixpath.join(job.submission.cwd, path))
    elif is_needed:
        problem = f"{kind.variable} is not set, and you have no file {' or '.join(usual)}"
        if kind is TOKEN and environ.get(TOKEN_VARIABLE):
            problem += f". Save {TOKEN_VARIABLE} in a file, so that it stays out of the queue"
        _refuse(job, key, f"{key.name} finds no {kind.name}: {problem}")


def _is_own_file(path: str) -> bool:
    """Anyone can make a file of any name in /tmp."""
    return os.path.exists(path) and os.lstat(path).st_uid == os.geteuid()


def _use(job: JobDraft, key: SubmitKey[Any], kind: CredentialKind, path: str) -> None:
    from ...job.credential_contents import MAX_BYTES, UnusableCredentialError, check_credential

    job.set(kind.attribute, path)
    if host := job.submission.config.host:
        problem = f"it is not sent from this computer. Log in to {host}, and submit there"
    elif not (problem := job.submission.checks.file(path) or _irregularity(path)):
        try:
            with open(path, "rb") as file:
                attributes = check_credential(kind, file.read(MAX_BYTES + 1), time.time())
        except (OSError, UnusableCredentialError) as error:
            problem = str(error)
        else:
            for name, value in attributes.items():
                job.set(name, value)
            return
    _refuse(job, key, f"cannot use the {kind.name} {path}: {problem}")


def _irregularity(path: str) -> str:
    return "" if os.path.isfile(path) else "Not a regular file"


def _refuse(job: JobDraft, key: SubmitKey[Any], problem: str) -> None:
    """A dry run only warns."""
    if not job.submission.options.dry_run:
        raise job.error(key, problem)
    job.warn(key, problem)
