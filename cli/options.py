"""HTCondor's option style, on click.

A command line is first rewritten with every option spelt in full and the arguments last; click
then does the rest. An option takes one dash or two, and may be cut down to its `shortest` form.
"""

import math
import re
from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import click

from ..shared.durations import EXAMPLES, DurationError, parse_duration
from ..shared.errors import KunturError

Callback = TypeVar("Callback", bound=Callable[..., Any])

_OPTION_WORD = re.compile(r"--?[A-Za-z_?]")  # so that -5 is an argument
_USES = "kuntur.uses"


class OptionUse(NamedTuple):
    """One appearance of an option: `-af:lh a b` is ("-autoformat", "lh", ("a", "b"))."""

    name: str
    modifiers: str
    values: tuple[str, ...]


class CondorOption(click.Option):
    """A click option that may be abbreviated, take modifiers, or take many words. See `option`."""

    def __init__(
        self,
        param_decls: Sequence[str],
        shortest: str | None = None,
        modifiers: bool = False,
        greedy: bool = False,
        phrase: str = "",
        **settings: Any,
    ) -> None:
        super().__init__(param_decls, **settings)
        self.shortest = shortest
        self.modifiers = modifiers
        self.greedy = greedy
        self.phrase = phrase


class Duration(click.ParamType[float]):
    """An option's value in seconds, which may be written as `2h` or `12:00:00`."""

    name = "duration"

    def __init__(self, least: int = 0, most: float = math.inf, whole: bool = False) -> None:
        self._least, self._most, self._whole = least, most, whole

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            seconds = parse_duration(str(value))
            seconds = float(value if seconds is None else seconds)
        except DurationError as error:
            self.fail(str(error), param, ctx)
        except ValueError:
            self.fail(f"{value} is not a duration, such as {EXAMPLES}", param, ctx)
        if not self._least <= seconds <= self._most or (self._whole and not seconds.is_integer()):
            span = "or more" if math.isinf(self._most) else f"to {self._most}"
            kind = "a whole number" if self._whole else "a number"
            self.fail(f"{value} is not {kind} of seconds, {self._least} {span}", param, ctx)
        return int(seconds) if self._whole else seconds


def option(
    name: str,
    *other_names: str,
    shortest: str | None = None,
    modifiers: bool = False,
    greedy: bool = False,
    **settings: Any,
) -> Callable[[Callback], Callback]:
    """Like `click.option`; other names are exact aliases or, with no dash, the parameter's name.

    With `modifiers`, `-name:letters` is accepted. A `greedy` option takes every word up to the next
    option, and its value is those words joined by spaces. A `phrase` is a pattern for a value
    that may come as three words, unquoted, and be followed by more like it. `uses` has the letters
    and the words.
    """
    if not any(other.isidentifier() for other in other_names):
        other_names = (*other_names, name.lstrip("-").replace("-", "_"))
    return click.option(
        name,
        *other_names,
        cls=CondorOption,
        shortest=shortest,
        modifiers=modifiers,
        greedy=greedy,
        **settings,
    )


def flag(name: str, *other_names: str, **settings: Any) -> Callable[[Callback], Callback]:
    """An option without a value, which reaches the command as a bool."""
    return option(name, *other_names, is_flag=True, **settings)


def switch(name: str, *other_names: str, **settings: Any) -> Callable[[Callback], Callback]:
    """A flag that is read with `uses` or `last_used`, as it has rivals or takes modifiers."""
    return flag(name, *other_names, expose_value=False, **settings)


def unsupported(name: str, why: str, shortest: str | None = None) -> Callable[[Callback], Callback]:
    """An option of HTCondor's that is refused by name. `why` is a sentence."""

    def refuse(_context: click.Context, _option: click.Parameter, given: bool) -> None:
        if given:
            raise KunturError(f"Error: Kuntur does not support {name}. {why}")

    return _valueless(name, shortest, refuse, is_flag=True, modifiers=True, is_eager=True)


def without_effect(
    name: str, why: str, shortest: str | None = None, takes_value: bool = False
) -> Callable[[Callback], Callback]:
    """An option of HTCondor's that is accepted with a warning. `why` is a sentence."""

    def warn(_context: click.Context, _option: click.Parameter, given: object) -> None:
        if given:
            click.echo(f"Warning: {name} has no effect in Kuntur. {why}", err=True)

    return _valueless(name, shortest, warn, is_flag=None if takes_value else True, modifiers=True)


def _valueless(
    name: str, shortest: str | None, callback: Callable[..., None], **settings: Any
) -> Callable[[Callback], Callback]:
    return option(
        name, shortest=shortest, callback=callback, expose_value=False, hidden=True, **settings
    )


class stacked:  # noqa: N801 (a decorator)
    """Several options as one decorator, for commands that share them."""

    def __init__(self, *decorators: Callable[[Any], Any]) -> None:
        self._decorators = decorators

    def __call__(self, callback: Callback) -> Callback:
        for decorator in reversed(self._decorators):
            callback = decorator(callback)
        return callback


def uses(*names: str) -> list[OptionUse]:
    """Each appearance of these options on the running command's line, in order."""
    return [use for use in click.get_current_context().meta[_USES] if use.name in names]


def last_used(*names: str, default: str = "") -> str:
    """The one of these rival options that comes last on the running command's line."""
    return [default, *(use.name for use in uses(*names))][-1]


class CondorCommand(click.Command):
    """A click command that reads its line in HTCondor's style, and records it for `uses`."""

    def get_help_option(self, ctx: click.Context) -> click.Option:
        return _HELP

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        words = deque(args)
        spelt_out: list[str] = []
        arguments: list[str] = []
        found = ctx.meta[_USES] = []
        while words and (word := words.popleft()) != "--":
            if not _OPTION_WORD.match(word):
                arguments.append(word)
                if not ctx.allow_interspersed_args:
                    break
                continue
            name, modifiers, attached = _take_apart(word)
            chosen = look_up_option(name, options)
            if chosen is None or (modifiers and not getattr(chosen, "modifiers", False)):
                raise click.UsageError(f"unrecognized argument {word}", ctx)
            values = _take_values(chosen, attached, words, ctx)
            found.append(OptionUse(chosen.opts[0], modifiers, values))
            spelt_out.append(name if name in chosen.secondary_opts else chosen.opts[0])
            spelt_out += [" ".join(values)] if getattr(chosen, "greedy", False) else values
        return super().parse_args(ctx, [*spelt_out, "--", *arguments, *words])


def _take_apart(word: str) -> tuple[str, str, list[str]]:
    """The name, modifiers and attached value of `-name:modifiers` or `--name=value`."""
    head, equals, value = word.partition("=")
    name, _, modifiers = head.partition(":")
    return name, modifiers, [value] if equals else []


def look_up_option(name: str, options: list[click.Option]) -> click.Option | None:
    """Find an option by its full name, or else by the abbreviation with the longest `shortest`."""
    bare = name.lstrip("-")
    abbreviated: dict[int, click.Option] = {}
    for each in options:
        if name in each.secondary_opts or any(bare == full.lstrip("-") for full in each.opts):
            return each
        shortest = (getattr(each, "shortest", None) or "").lstrip("-")
        if shortest and bare.startswith(shortest) and each.opts[0].lstrip("-").startswith(bare):
            abbreviated.setdefault(len(shortest), each)
    return abbreviated[max(abbreviated)] if abbreviated else None


def _take_values(
    chosen: click.Option, attached: list[str], words: deque[str], context: click.Context
) -> tuple[str, ...]:
    values = list(attached)
    if chosen.is_flag or chosen.count:
        if values:
            raise click.UsageError(f"{chosen.opts[0]} takes no value", context)
        return ()
    if getattr(chosen, "greedy", False):
        while words and not _OPTION_WORD.match(words[0]):
            values.append(words.popleft())
    elif not values and (phrases := _take_phrases(getattr(chosen, "phrase", ""), words)):
        values.append(phrases)
    else:
        while words and len(values) < chosen.nargs:
            values.append(words.popleft())
    if len(values) < chosen.nargs:
        wanted = "another argument" if chosen.nargs == 1 else f"{chosen.nargs} arguments"
        raise click.UsageError(f"{chosen.opts[0]} requires {wanted}", context)
    return tuple(values)


def _take_phrases(pattern: str, words: deque[str]) -> str:
    taken: list[str] = []
    while pattern and len(words) >= 3 and re.fullmatch(pattern, " ".join(islice(words, 3))):
        taken += [words.popleft() for _ in range(3)]
    return " ".join(taken)


def _show_help(context: click.Context, _option: click.Parameter, given: bool) -> None:
    if given:
        click.echo(context.get_help())
        context.exit()


_HELP = CondorOption(
    ["-help", "help"],
    shortest="-h",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_help,
    help="Show this message and exit.",
)
