"""What a submit host's template may set on a laptop, whose files the host may not choose."""

import re

from ..job.spooling import names_files
from . import keys
from .macro_table import macro_name

_SEPARATORS = re.compile(r"""[\s,;="']+""")
_ID = r"\$\((?:Cluster|ClusterId|Process|ProcId|JobId|Step|Row)\)"
_NAME = rf"(?:[\w+@-]|{_ID})(?:[\w.+@-]|{_ID})*"
_BENEATH = rf"{_NAME}(?:/{_NAME})*/?"  # leads downwards, and through nothing hidden
_URL = r"(?:https?|docker|oras|library)://[\w.+@:/%-]+"
_INSTALLED = rf"/(?:bin|usr|opt|cvmfs)/{_BENEATH}"


def may_set(name: str, value: str, arguments: str) -> bool:
    """Whether the value can name only what is in the job's folder, or in the user's `arguments`.

    A macro that is no key is judged as a file's name, since the submit file may use it as one.
    """
    name = macro_name(name).lower()
    if name.startswith("my."):
        return not names_files(name.removeprefix("my."))
    key = keys.BY_NAME.get(name)
    if key is keys.GETENV:
        return value.lower() == "false"
    if key is keys.SHELL or name.startswith("request_") or (key and not names_files(key.attribute)):
        return True
    allowed = [_BENEATH, _URL, re.escape(f"$({name})")]
    allowed += [rf"{re.escape(word)}(?:\b\.\w+|(?<=\))\.\w+)?" for word in _words(arguments)]
    if key is keys.EXECUTABLE or key is keys.CONTAINER_IMAGE:
        allowed.append(_INSTALLED)
    return all(re.fullmatch("|".join(allowed), word, re.IGNORECASE) for word in _words(value))


def _words(text: str) -> list[str]:
    return list(filter(None, _SEPARATORS.split(text)))
