"""Rules for what runs: the executable, its arguments and its environment."""

import posixpath
import re
from functools import lru_cache

from ...classad import literal
from ...config.settings import submit as settings
from ...job.credentials import TOKEN, TOKEN_VARIABLE
from ...job.python_environment import FILE
from ...macros import masking
from ...macros.source import MAX_VALUE_CHARACTERS
from ...quoting import join_quoted
from .. import keys, values
from ..draft import FastPath, JobDraft, Submission
from ..values import SubmitError
from . import python_environment

_SHELL = "/bin/sh"
_FOLDERS = ("PWD", "OLDPWD")  # the submitter's, which getenv copies only if it names them
# Likewise for a laptop's variables that would mislead a job on another computer.
_OF_A_LAPTOP = re.compile(
    r"LD_\w+|DYLD_\w+|XDG_\w+|SSH_\w+|KUNTUR_\w+|CONDOR_CONFIG|DISPLAY|DBUS_\w+|KRB5CCNAME"
    r"|PATH|HOME|USER|LOGNAME|SHELL|HOSTNAME|TMPDIR|TMP|TEMP"
    r"|PYTHONHOME|PYTHONPATH|VIRTUAL_ENV|CONDA_\w+",
    re.IGNORECASE,
)
# No quote, backslash or dollar sign, and one space between words.
_PLAIN_WORDS = re.compile(r'"(?:[!#%&(-\[\]-~]{1,999}+(?: (?!")|(?="))){1,99}+"')
_PLAIN_LIST = re.compile(
    rf"{masking.WORD_BREAK}(?:[!#%&(-\[\]-~]{{1,999}}+{masking.WORD_BREAK}){{1,99}}+"
)


def executable(job: JobDraft) -> None:
    shell = job[keys.SHELL]
    name = _SHELL if shell else job[keys.EXECUTABLE]
    if job.text("InteractiveJob") == "true" and not _is_usable(job, name):
        shell = name = _SHELL  # it is never run, and its session may be meant to build it
    has_image = bool(job.text("DockerImage") or job.text("ContainerImage"))
    if name is None:
        if not has_image:
            raise SubmitError("no executable is given; add `executable = PROGRAM` before `queue`")
        name = ""
    checks = job.submission.checks
    path = posixpath.join(job.submission.cwd, name)
    travels = job[keys.TRANSFER_EXECUTABLE]
    if travels is None:
        travels = not (has_image and posixpath.isabs(name))  # such a path is one inside the image
    is_provided = not shell and python_environment.provides(job, name, travels=travels)
    if shell or not name or not travels or is_provided:
        job.set("TransferExecutable", False)
        path = name
    elif "$$(" not in name:
        _check_executable(job, name, path)
    size = checks.kibibytes(path) if posixpath.isabs(path) else 0
    job.set("Cmd", path)
    job.set("ExecutableSize", size)
    job.set("ImageSize", job[keys.IMAGE_SIZE] or size)


def _is_usable(job: JobDraft, name: str | None) -> bool:
    return bool(name and not job.submission.checks.file(posixpath.join(job.submission.cwd, name)))


def _check_executable(job: JobDraft, name: str, path: str) -> None:
    checks = job.submission.checks
    if problem := checks.file(path):
        hint = "" if "/" in name else " (PATH is not searched)"
        raise job.error(keys.EXECUTABLE, f"cannot use the executable {name}: {problem}{hint}")
    if not job[keys.ALLOW_CRLF_SCRIPT] and checks.has_crlf(path):
        raise job.error(
            keys.EXECUTABLE,
            f"the executable {name} is a script with CRLF (Windows) line endings, which cannot "
            "start; convert it with dos2unix",
        )


def arguments(job: JobDraft) -> None:
    if command := job[keys.SHELL]:
        quoted, text = True, join_quoted(["-c", command])
    else:
        quoted, text = job[keys.ARGUMENTS] or (True, "")
    job.set("Arguments" if quoted else "Args", text)
    if not command:
        form = ("Arguments", _quoted_words) if quoted else ("Args", _plain_words)
        job.fast_path = FastPath(keys.ARGUMENTS, *form)


def _plain_words(text: str) -> str | None:
    """The fast path for arguments in the plain notation."""
    return quoted if _PLAIN_WORDS.fullmatch(quoted := f'"{text}"') else None


def _quoted_words(text: str) -> str | None:
    """The fast path for arguments in the quoted notation."""
    if _PLAIN_WORDS.fullmatch(text):
        return text
    if masking.SPACE in text:  # a cell with spaces is by far the commonest data
        quoted_text = text if text[0] == '"' else f'"{text}"'
        if _PLAIN_WORDS.fullmatch(quoted_text.replace(masking.SPACE, "_")):
            return quoted_text.replace(masking.SPACE, "' '").replace("''", "")
    if _PLAIN_LIST.fullmatch(text):
        return '"' + text[1:-1].replace(masking.WORD_BREAK, " ") + '"'
    if "$" in text or len(text) > MAX_VALUE_CHARACTERS:
        return None
    try:
        quoted, words = values.argument_list(text.strip())
    except SubmitError:
        return None  # the rule reports it, with its line
    return literal(words) if quoted else None


def environment(job: JobDraft) -> None:
    variables = job[keys.ENVIRONMENT] or {}
    inherited = ""
    if selection := job[keys.GETENV]:
        if selection.lower() == "true" and not job.setting(settings.SUBMIT_ALLOW_GETENV):
            raise job.error(keys.GETENV, "this pool forbids getenv = true; list the variables")
        secret = [TOKEN_VARIABLE] if job.text(TOKEN.attribute) else []
        hidden = frozenset([*variables, *secret])
        if job.text(FILE):
            from ...environments.indexes import secret_variables

            hidden |= secret_variables(job.submission.options.environ)
        inherited = _inherited(job.submission, selection, hidden)
    own = values.quoted_list(f"{name}={value}" for name, value in sorted(variables.items()))
    job.set("Environment", f"{inherited} {own}".strip())


@lru_cache(maxsize=1)  # a sweep copies the same variables into every job
def _inherited(submission: Submission, selection: str, hidden: frozenset[str]) -> str:
    from fnmatch import fnmatchcase

    patterns = re.findall(r"[^\s,;]+", selection.lower())
    if patterns in (["false"], ["no"], ["0"]):
        return ""
    if patterns in (["true"], ["yes"], ["1"]):
        patterns = []
    wanted = [pattern for pattern in patterns if pattern[0] != "!"] or ["*"]
    unwanted = [pattern[1:] for pattern in patterns if pattern[0] == "!"]

    def matches(name: str, candidates: list[str]) -> bool:
        return any(fnmatchcase(name.lower(), pattern) for pattern in candidates)

    environ = submission.options.environ
    local = [
        *_FOLDERS,
        *(filter(_OF_A_LAPTOP.fullmatch, environ) if submission.config.host else ()),
    ]
    hidden |= {name for name in local if name.lower() not in wanted}
    return values.quoted_list(
        f"{name}={masking.mask_dollars(value)}"
        for name, value in sorted(environ.items())
        if name not in hidden and matches(name, wanted) and not matches(name, unwanted)
    )
