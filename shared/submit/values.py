"""The kinds of value that a submit key can have. Each converts text, or raises SubmitError."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TypeVar

from ..classad import ClassAdSyntaxError, literal, parse
from ..classad.ad import load
from ..durations import EXAMPLES, DurationError, parse_whole_duration
from ..job import arguments
from ..job.dependencies import MAX_CLUSTERS
from ..job.job_files import is_url
from ..job.signals import SIGNAL_NAMES, signal_number
from ..macros import MacroError, masking
from ..quoting import QuotingError, join_quoted, split_plain, split_quoted

T = TypeVar("T")

SubmitError = MacroError

KIB = 2**10
MIB = 2**20

_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_SIZE = re.compile(r"\+?(\d{1,18}(?:\.\d{0,18})?|\.\d{1,18})\s*(?:([KMGT])(?:i?B)?)?", re.I | re.A)
_OLD_STRING = re.compile(r'"(?:\\"(?!\Z)|[^"])*+"')
_LONE_BACKSLASH = re.compile(r'\\(?!"(?!\Z))')
_STRING = re.compile(r'"(?:\\.|[^"\\])*+"', re.DOTALL)
_SHELL_PIECE = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|[^\\'"]+""", re.DOTALL)
_MASKED_RUN = re.compile("[\ud800-\ud882]+")
_DOUBLE_QUOTED = re.compile(r'"((?:[^"]|"")*+)"(.*)', re.DOTALL)

# Two ways to write a `$$(` that a match leaves alone. The second is for quoted lists.
_KEPT_OPENING = "$$(DOLLARDOLLAR)("
_QUOTED_OPENING = "$'$'("


class Expression(str):
    """ClassAd text, as opposed to a string's contents."""


def text(value: str) -> str:
    return value


def unmasked_text(value: str) -> str:
    """A value with its masked data restored, for a kind that does not handle that itself."""
    return masking.unmask(value.replace(masking.EMPTY, "").strip(), _KEPT_OPENING)


def unquoted(value: str) -> str:
    """Text that may be written inside double quotes."""
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] == '"' else value


def names(value: str) -> list[str]:
    return value.replace(",", " ").split()


def paths(value: str) -> list[str]:
    """A list separated by commas or line breaks, since a file's name may hold spaces."""
    entries = unquoted(value).replace("\n", ",").split(",")
    return [path for entry in entries if (path := entry.strip())]


def url_scheme(path: str) -> str | None:
    return path.partition("://")[0].lower() if "://" in path and is_url(path) else None


def expression(value: str) -> Expression:
    """An expression in old syntax, where a backslash escapes only a quote inside the line."""
    if "\\" in value:
        value = _OLD_STRING.sub(lambda match: _LONE_BACKSLASH.sub(r"\\\\", match[0]), value)
    if masking.is_masked(value):
        value = unmasked_text(_STRING.sub(lambda string: _fill(string[0], _in_string), value))
    try:
        return Expression(parse(value))
    except ClassAdSyntaxError as error:
        raise SubmitError(f"not a valid expression: {error}") from None


def _fill(text: str, escape: Callable[[str], str]) -> str:
    """Restore masked data, escaped for the place where it stands."""
    return _MASKED_RUN.sub(lambda run: escape(masking.unmask(run[0], _KEPT_OPENING)), text)


def _in_string(text: str) -> str:
    return literal(text)[1:-1]


def constant(value: Expression) -> object:
    """What an expression comes to without a job or a machine."""
    return parse(value).evaluate()


def _number(value: str, expected: str) -> int | float:
    number = load(value).evaluate()
    if not isinstance(number, int | float) or not math.isfinite(number) or abs(number) >= 2**63:
        raise SubmitError(f"expected {expected}")
    return number


def boolean(value: str) -> bool:
    known = _BOOLEANS.get(value.lower())
    return bool(_number(value, "true or false")) if known is None else known


def integer(value: str) -> int:
    if len(value) < 19 and value.isascii() and value.isdigit():
        return int(value)  # with any leading zeros, which ClassAds refuse
    return int(_number(value, "a whole number"))


def count(value: str) -> int:
    if (number := integer(value)) < 0:
        raise SubmitError("expected a whole number that is not negative")
    return number


def positive(value: str) -> int:
    if (number := integer(value)) < 1:
        raise SubmitError("expected a whole number above zero")
    return number


def amount(value: str) -> Expression:
    """A number that is not negative, or an expression that gives one later."""
    result = expression(value)
    number = constant(result)
    if isinstance(number, str | list) or (isinstance(number, int | float) and number < 0):
        raise SubmitError("expected a number that is not negative, or an expression")
    return result


def _seconds(value: str, otherwise: Callable[[str], T]) -> T:
    """Read a duration as its number of seconds, and any other value as it stands."""
    try:
        seconds = parse_whole_duration(value)
    except DurationError as error:
        raise SubmitError(str(error)) from None
    try:
        return otherwise(value if seconds is None else str(seconds))
    except SubmitError as error:
        raise SubmitError(f"{error.problem}; a duration is written as {EXAMPLES}") from None


def duration(value: str) -> Expression:
    """Seconds, as an `amount` or in a form such as `2h`."""
    return _seconds(value, amount)


def signed_duration(value: str) -> Expression:
    return _seconds(value, expression)


def fixed_duration(value: str) -> int:
    return _seconds(value, count)


def signed_fixed_duration(value: str) -> int:
    return _seconds(value, integer)


DURATIONS: set[Callable[[str], object]] = {
    duration,
    signed_duration,
    fixed_duration,
    signed_fixed_duration,
}


def cluster_ids(value: str) -> list[int]:
    """Clusters, each as `12`, as the `12.0 - 12.4` that -terse prints, or as all its jobs."""
    words = names(re.sub(r"\b([0-9]+)\.0\s*-\s*\1\.[0-9]+\b", r"\1", value))
    if not words or not all(
        re.fullmatch(r"[0-9]{1,18}(\.[0-9]{1,18})?", each, re.A) for each in words
    ):
        raise SubmitError("expected clusters, as in `12` or in `12.0 - 12.4` from -terse")
    ids = [word.partition(".") for word in words]
    clusters = {int(cluster) for cluster, _, proc in ids if not int(proc or 0)}
    for cluster, _, proc in ids:
        if int(cluster) not in clusters:
            raise SubmitError(
                f"jobs wait for whole clusters; write {cluster}, not {cluster}.{proc}"
            )
    if len(clusters) > MAX_CLUSTERS:
        raise SubmitError(f"more clusters than the limit of {MAX_CLUSTERS}")
    return sorted(clusters)


def _size(value: str, unit: int) -> int | None:
    match = _SIZE.fullmatch(value)
    if not match:
        return None
    scale = 1024 ** ("KMGT".index(match[2].upper()) + 1) if match[2] else unit
    size = math.ceil(float(match[1]) * scale / unit)
    if size >= 2**63:
        raise SubmitError("too large")
    return size


@lru_cache(maxsize=256)
def _sized_amount(value: str, unit: int) -> Expression:
    if (size := _size(value, unit)) is not None:
        return Expression(size)
    try:
        return amount(value)
    except SubmitError:
        raise SubmitError(
            "expected a size that is not negative, such as 512M or 2GB, or an expression"
        ) from None


def mebibytes(value: str) -> Expression:
    return _sized_amount(value, MIB)


def kibibytes(value: str) -> Expression:
    return _sized_amount(value, KIB)


def fixed_kibibytes(value: str) -> int:
    if not (size := _size(value, KIB)):
        raise SubmitError("expected a size above zero, such as 60000 or 60M")
    return size


def one_of(choices: Mapping[str, T]) -> Callable[[str], T]:
    def choice(value: str) -> T:
        if value.lower() not in choices:
            raise SubmitError(f"expected one of {', '.join(choices)}")
        return choices[value.lower()]

    return choice


def signal_name(value: str) -> str:
    try:
        return SIGNAL_NAMES[signal_number(value) or 0]
    except KeyError:
        raise SubmitError("expected a signal's name or number") from None


def _inside_quotes(value: str) -> str:
    match = _DOUBLE_QUOTED.fullmatch(value)
    if not match:
        raise SubmitError("the closing double quote is missing")
    if match[2].strip():
        raise SubmitError('text follows the closing double quote; write "" for a literal one')
    return match[1].replace('""', '"')


def quoted_list(words: Iterable[str]) -> str:
    """The text of `Arguments` or `Environment` for words that may hold data."""
    unmasked = (masking.unmask(word, masking.MATCH_OPENING) for word in words)
    return join_quoted(unmasked).replace(masking.MATCH_OPENING, _QUOTED_OPENING)


def _listed(value: str) -> list[str] | None:
    """The words of a list that a program gave, or of one in double quotes."""
    if value.startswith(masking.WORD_BREAK):
        return value.split(masking.WORD_BREAK)[1:-1]
    try:
        return split_quoted(_inside_quotes(value)) if value.startswith('"') else None
    except QuotingError as error:
        raise SubmitError(str(error)) from None


def argument_list(value: str) -> tuple[bool, str]:
    """Whether the list is in the quoted notation, and its text for the job's attribute."""
    if (words := _listed(value)) is not None:
        return True, quoted_list(words)
    if '"' in value and '"' in value.replace('\\"', ""):
        raise SubmitError(
            'a bare double quote; write \\" for a literal one, or put the whole list in double '
            "quotes and group words with single quotes"
        )
    words = split_plain(value.replace('\\"', '"'))
    return (True, quoted_list(words)) if masking.is_masked(value) else (False, " ".join(words))


def variables(value: str) -> dict[str, str]:
    """A job's environment, in either notation. Data in the values is still masked."""
    try:
        if (entries := _listed(value)) is not None:
            return arguments.parse_entries(entries)
        if value.startswith("|"):  # a leading delimiter chooses it
            value = value.replace("|", ";")
        return arguments.parse_delimited(value)
    except QuotingError as error:
        raise SubmitError(str(error)) from None


def shell_command(value: str) -> str:
    """A command line in which masked data is quoted, so that the shell takes it for text."""
    return _SHELL_PIECE.sub(_quote_data, value) if masking.is_masked(value) else value


def _quote_data(piece: re.Match[str]) -> str:
    # Outside the quotes that it stands in, data goes in single quotes of its own.
    around = piece[0][0] if piece[0][0] in "'\"" else ""

    def quoted(run: re.Match[str]) -> str:
        text = masking.unmask(run[0]).replace("'", "'\\''").replace("$$(", "$''$(")
        return f"{around}'{text}'{around}"

    return _MASKED_RUN.sub(quoted, piece[0])


# These kinds keep data apart from their own notation; all others get it unmasked.
READS_MASKED_DATA: set[Callable[[str], object]] = {
    argument_list,
    variables,
    expression,
    shell_command,
}


def cuda_version(value: str) -> Expression:
    """`11.2` as CUDA numbers it: 11020."""
    match = re.fullmatch(r"([0-9]{1,2})(?:\.([0-9]{1,2}))?", value)
    return Expression(int(match[1]) * 1000 + int(match[2] or 0) * 10) if match else amount(value)
