"""The macro functions, such as `$ENV()`, `$INT()` and `$Fnx()`.

Most take the name of a macro. If there is no such macro, they use the argument's own text.
"""

import math
import os
import random
from collections.abc import Callable, Mapping
from typing import Protocol

from .masking import EMPTY, is_masked, mask, unmask
from .printf import read_format
from .source import MacroError, excerpt


class MacroScope(Protocol):
    """What the functions need of a `MacroTable`."""

    environ: Mapping[str, str]
    directory: str
    volatile: bool

    def lookup(self, name: str) -> str | None: ...


def call(table: MacroScope, function: str, arguments: str) -> str:
    try:
        if function.startswith("F"):
            return _file_parts(table, arguments.strip(), function[1:].lower())
        return _FUNCTIONS[function](table, arguments.strip())
    except MacroError as error:
        if error.location:
            raise
        raise MacroError(f"${function}({excerpt(arguments)}): {error.problem}") from None


def evaluate(text: str) -> object:
    """The value of a ClassAd expression that stands alone, which is ERROR if it is not one."""
    text = unmask(text)
    if len(text) < 19 and text.isascii() and text.isdigit():
        return int(text)
    from ..classad.ad import load

    return load(text).evaluate()


def _value_or_text(table: MacroScope, name: str) -> str:
    value = table.lookup(name.strip())
    return name.strip() if value is None else value.replace(EMPTY, "")


def _number(table: MacroScope, name: str) -> int | float:
    text = _value_or_text(table, name)
    value = evaluate(text)
    if not isinstance(value, int | float) or not math.isfinite(value):
        raise MacroError(f"`{excerpt(text)}` does not evaluate to a number")
    return value


def _split_format(arguments: str) -> tuple[str, str | None]:
    """Split off a trailing printf format, which follows the commas of any expression."""
    percent = arguments.find("%", arguments.rfind(")") + 1)
    comma = arguments.rfind(",", arguments.rfind(")") + 1, max(percent, 0))
    if comma < 0:
        return arguments, None
    return arguments[:comma], arguments[comma + 1 :]


def _printf(pattern: str, value: float | str) -> str:
    conversion = read_format(pattern, "s")
    if not conversion or (conversion.letter == "s") != isinstance(value, str):
        raise MacroError(f"`{excerpt(pattern)}` is not a printf format for one such value")
    return conversion.fill(value)


def _int(table: MacroScope, arguments: str) -> str:
    name, pattern = _split_format(arguments)
    value = int(_number(table, name))
    return _printf(pattern, value) if pattern else str(value)


def _real(table: MacroScope, arguments: str) -> str:
    name, pattern = _split_format(arguments)
    text = _printf(pattern or "%.16G", float(_number(table, name)))
    return f"{text}.0" if pattern and "." not in text else text


def _string(table: MacroScope, arguments: str) -> str:
    name, pattern = _split_format(arguments)
    text = _value_or_text(table, name)
    if isinstance(value := evaluate(text), str):
        text = mask(value) if is_masked(text) else value
    return _printf(pattern, text) if pattern else text


def _eval(table: MacroScope, arguments: str) -> str:
    from ..classad import ClassAdSyntaxError, parse
    from ..classad.unparse import HTCONDOR

    text = _value_or_text(table, arguments)
    try:
        value = parse(unmask(text)).evaluate()
    except ClassAdSyntaxError:
        return text
    result = value if isinstance(value, str) else HTCONDOR.value(value)
    return mask(result) if is_masked(text) else result


def _env(table: MacroScope, arguments: str) -> str:
    name, colon, default = arguments.partition(":")
    return table.environ.get(name, default if colon else "UNDEFINED")


def _substr(table: MacroScope, arguments: str) -> str:
    name, *bounds = arguments.split(",")
    if len(bounds) not in (1, 2):
        raise MacroError("expected a name, a start and perhaps a length")
    start, *length = (int(_number(table, bound)) for bound in bounds)
    return (table.lookup(name.strip()) or "")[start:][: length[0] if length else None]


def _choices(table: MacroScope, text: str) -> list[str]:
    """A list written in place, or the name of a macro that holds one."""
    if "," not in text:
        text = _value_or_text(table, text)
    if not text.strip():
        raise MacroError("there is nothing to choose from")
    return [choice.strip() for choice in text.split(",")]


def _choice(table: MacroScope, arguments: str) -> str:
    name, _, rest = arguments.partition(",")
    index, choices = int(_number(table, name)), _choices(table, rest)
    if not 0 <= index < len(choices):
        raise MacroError(f"index {index} is outside 0 to {len(choices) - 1}")
    return choices[index]


def _random_choice(table: MacroScope, arguments: str) -> str:
    table.volatile = True
    choices = _choices(table, arguments)
    return random.choice(choices if len(choices) > 1 else choices[0].split())


def _random_integer(table: MacroScope, arguments: str) -> str:
    table.volatile = True
    numbers = [int(_number(table, argument)) for argument in arguments.split(",")]
    if len(numbers) not in (2, 3):
        raise MacroError("expected a minimum, a maximum and perhaps a step")
    low, high, step = [*numbers, 1][:3]
    if low > high or step < 1:
        raise MacroError("the minimum must not exceed the maximum, and the step must be positive")
    return str(random.randrange(low, high + 1, step))


def _basename(table: MacroScope, arguments: str) -> str:
    name, _, suffix = arguments.partition(",")
    return _file_parts(table, name.strip(), "nx").removesuffix(suffix.strip())


def _file_parts(table: MacroScope, name: str, options: str) -> str:
    path = _value_or_text(table, name)
    if len(path) > 1 and path[0] == path[-1] and path[0] in "\"'":
        path = path[1:-1]
    if "u" in options:
        path = path.replace("\\", "/").replace(mask("\\"), "/")
    if "f" in options and path:
        path = os.path.join(os.path.abspath(table.directory), path.removeprefix("./"))
    if not set(options).isdisjoint("pdnx"):
        path = _select_parts(path, options)
    if "w" in options:
        path = path.replace("/", "\\")
    if "q" not in options:
        return path
    return f"'{path}'" if "a" in options else f'"{path}"'


def _select_parts(path: str, options: str) -> str:
    cut = path.rfind("/") + 1
    folder, file = path[:cut], path[cut:]
    dot = file.rfind(".")
    stem, extension = (file[:dot], file[dot:]) if dot > 0 else (file, "")
    if "d" in options:
        folder = "/".join(folder.split("/")[-options.count("d") - 1 :])
    elif "p" not in options:
        folder = ""
    if "x" in options and ("p" in options or "d" in options):
        options += "n"
    if "b" in options and "n" not in options:
        if "x" in options:
            extension = extension[1:]
        else:
            folder = folder.removesuffix("/")
    return folder + (stem if "n" in options else "") + (extension if "x" in options else "")


_FUNCTIONS: dict[str, Callable[[MacroScope, str], str]] = {
    "BASENAME": _basename,
    "CHOICE": _choice,
    "DIRNAME": lambda table, name: _file_parts(table, name, "p"),
    "ENV": _env,
    "EVAL": _eval,
    "INT": _int,
    "RANDOM_CHOICE": _random_choice,
    "RANDOM_INTEGER": _random_integer,
    "REAL": _real,
    "STRING": _string,
    "SUBSTR": _substr,
}
