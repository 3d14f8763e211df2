"""HTCondor's language of job transforms: `SET`, `DEFAULT`, `COPY` and the rest, with macros."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from ...classad import UNDEFINED, ClassAd, ClassAdSyntaxError, Expr, is_true, literal, parse, tree
from ...job.transformed import Changes
from ...macros import Definition, Location, MacroError, MacroReader, MacroTable, Source, SourceLine
from ...macros.source import excerpt
from ...macros.table import MacroCall, MacroReference
from ..table import ConfigTable

_ATTRIBUTE = r"[A-Za-z_]\w*+"
_SUBJECT = rf"(?:/(?P<pattern>.+)/[a-zA-Z]*+|(?P<name>{_ATTRIBUTE}))"
_ASSIGNS = rf"(?P<name>{_ATTRIBUTE})(?:\s*+=|\s)\s*+(?P<value>\S.*)", "NAME EXPRESSION"
_MOVES = rf"{_SUBJECT}(?:\s*+=|\s)\s*+(?P<new>[\w\\]+)", "NAME NEW_NAME, or /REGEX/ NEW_NAME"
# What follows each keyword, as a pattern and in words.
_FORMS = {
    **dict.fromkeys(["set", "default", "evalset", "evaldefault", "evalmacro"], _ASSIGNS),
    **dict.fromkeys(["copy", "rename"], _MOVES),
    "delete": (_SUBJECT, "NAME, or /REGEX/"),
    "requirements": (r"(?P<value>.+)", "EXPRESSION"),
    "name": (r".*", "TEXT"),
    "transform": (r"1?", "with nothing after it"),
}
_IF_KEYWORDS = ("if", "elif", "else", "endif")
_MACRO = re.compile(r"([\w.]+)\s*=(.*)")
_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*+"')
_ANY_MACRO = re.compile(r"\$(STRING|EVAL)?\(([\w.]+)")
_EVALUATING_FUNCTIONS = ("INT", "REAL", "STRING", "EVAL")
# The older form's prefixes, in the order in which they are applied.
_OLDER_PREFIXES = {"copy_": "COPY", "delete_": "DELETE", "set_": "SET", "eval_set_": "EVALSET"}


class _Statement(NamedTuple):
    """A statement with its macros expanded."""

    keyword: str
    name: str = ""
    pattern: re.Pattern[str] | None = None
    new: str = ""
    value: str = ""


class TransformDraft:
    """A job's ad while transforms change it. The job itself is left as it is."""

    def __init__(self, job: ClassAd, names: Iterable[str]) -> None:
        self.ad = ClassAd(parent=job)
        self.changes: Changes = {}
        self._names = {name.lower(): name for name in names}

    def text(self, name: str) -> str | None:
        return None if (text := self.ad.text(name)) == "undefined" else text

    def put(self, name: str, text: str | None) -> None:
        """Set an attribute, or with None delete it."""
        name = self._names.setdefault(name.lower(), name)
        self.ad.set_text(name, text or "undefined")
        self.changes[name] = text

    def names(self) -> list[str]:
        return list(self._names.values())


class JobTransform:
    """One transform. Its statements are checked at once, as far as their macros allow."""

    def __init__(self, definition: Definition, config: ConfigTable) -> None:
        self.definition = definition
        self._config = config
        self._text = definition.value
        self._requirements: list[str] = []
        self._macros: set[str] = set()  # in lower case, those that it defines
        self._depth = 0  # of `if` blocks, while it is checked
        self.assigned: set[str] = set()  # in lower case, the attributes that it is known to change
        try:
            if self._text.lstrip().startswith("["):
                self._text = _from_older_form(config.expand(self._text))
            for line in Source(self._text, definition.name):
                self._check(line)
            used = (name.lower() for _, name in _ANY_MACRO.findall(" ".join(self._requirements)))
            if own := self._macros.intersection(used):
                raise MacroError(f"REQUIREMENTS is tested first, so it cannot use $({min(own)})")
            # Skipping the whole text still tells whether its `if` blocks are closed.
            MacroReader(MacroTable()).read(Source(f"if false\n{self._text}\nendif", ""))
        except MacroError as error:
            raise self._error(error) from None

    def apply(self, draft: TransformDraft) -> None:
        macros = _TransformMacros(draft, self._config)
        try:
            conditions = (_expression(macros.expand(text)) for text in self._requirements)
            if all(is_true(each.evaluate(draft.ad)) for each in conditions):
                _TransformReader(macros, draft).read(Source(self._text, ""))
        except MacroError as error:
            raise self._error(error) from None

    def _check(self, line: SourceLine) -> None:
        if line.keyword in _IF_KEYWORDS:
            self._depth += {"if": 1, "endif": -1}.get(line.keyword, 0)
            return
        if macro := _MACRO.fullmatch(line.text):
            # HTCondor would take these for macros, and the site's rule would silently not hold.
            if macro[1].lower() == "requirements" or macro[1].lower().startswith("my."):
                meant = "REQUIREMENTS" if "." not in macro[1] else f"SET {macro[1][3:]}"
                raise MacroError(f"`{excerpt(line.text)}` only defines a macro; write {meant} ...")
            self._macros.add(macro[1].lower())
            return
        if line.keyword == "evalmacro":
            self._macros.update(re.findall(r"^\w+", line.rest.lower()))
        if line.keyword == "requirements":
            if self._depth:
                raise MacroError("REQUIREMENTS is tested first, so it cannot be inside `if`")
            self._requirements.append(line.rest)
        if line.keyword not in _FORMS or "$" not in line.rest.replace("$/", "/"):
            statement = _parse(line.keyword, line.rest, line.text)
            if statement.keyword not in ("evalmacro", "copy"):
                self.assigned.add(statement.name.lower())
            self.assigned.add(statement.new.lower())

    def _error(self, error: MacroError) -> MacroError:
        return MacroError(f"{self.definition.name}: {error.problem}", self.definition.location)


class _TransformMacros(MacroTable):
    """A transform's own macros, over the configuration's. `$(MY.name)` is the job's attribute."""

    def __init__(self, draft: TransformDraft, config: ConfigTable) -> None:
        super().__init__(config.environ)
        self._draft = draft
        self._config = config
        self._evaluates = False

    def definition(self, name: str) -> Definition | None:
        if name.lower().startswith("my."):
            text = self._draft.text(name[3:])
            return None if text is None else Definition(name, text)
        return (
            super().definition(name) or self._config.assigned(name) or self._config.built_in(name)
        )

    def lookup(self, name: str) -> str | None:
        if not name.lower().startswith("my."):
            return super().lookup(name)
        if self._evaluates:
            return literal(self._draft.ad.evaluate(name[3:]))
        # A user's string is not expanded again, and keeps its escapes so that it stays in quotes.
        text = self._draft.text(name[3:])
        value = parse(text).constant if text else None
        return literal(value)[1:-1] if isinstance(value, str) else text

    def _substitute(self, part: MacroReference | MacroCall) -> str:
        outer = self._evaluates
        self._evaluates = isinstance(part, MacroCall) and part.function in _EVALUATING_FUNCTIONS
        try:
            return super()._substitute(part)
        finally:
            self._evaluates = outer


class _TransformReader(MacroReader):
    """Carries out a transform's statements on one job."""

    def __init__(self, macros: _TransformMacros, draft: TransformDraft) -> None:
        super().__init__(macros)
        self._evaluated: dict[str, str] = {}  # by EVALMACRO, so they may hold a user's text
        self._draft = draft

    def statement(self, line: SourceLine, source: Source) -> None:
        if line.keyword in ("requirements", "name", "transform"):
            return
        self._check_strings_stay_inside(line.rest)
        statement = _parse(line.keyword, self.table.expand(line.rest).strip(), line.text)
        if statement.value:
            self._set(statement, line.location)
        else:
            self._move(statement)

    def _check_strings_stay_inside(self, text: str) -> None:
        """Refuse a string such as "true) || (true", which would undo `($(MY.A)) && B`."""
        for function, name, is_quoted in self._macros_in(text, False, frozenset()):
            evaluated = self._evaluated.get(name.lower(), "")
            if is_quoted:
                if '"' in evaluated or "\\" in evaluated:
                    raise MacroError(f'$({name}) is in quotes, and its value has `"` or `\\`')
            elif name.lower().startswith("my."):
                given = parse(self._draft.text(name[3:]) or "undefined")
                value = given.evaluate(self._draft.ad) if function else given.constant
                if isinstance(value, str) and ")" in value:
                    problem = f"{name[3:]} is a string with `)`, and $({name}) is not in quotes"
                    raise MacroError(problem)
            elif ")" in evaluated:
                _expression(evaluated)  # which refuses brackets that are not in pairs

    def _macros_in(
        self, text: str, is_quoted: bool, outer: frozenset[str]
    ) -> Iterator[tuple[str, str, bool]]:
        """Each macro in use, also through others: its function, name, and whether it is quoted."""
        inside, outside = "".join(_QUOTED.findall(text)), _QUOTED.sub("", text)
        for part, lands_in_quotes in ((inside, not is_quoted), (outside, is_quoted)):
            for function, name in _ANY_MACRO.findall(part):
                yield function, name, lands_in_quotes
                is_plain = name not in outer and not name.lower().startswith("my.")
                if is_plain and (found := self.table.definition(name)):
                    yield from self._macros_in(found.value, lands_in_quotes, outer | {name})

    def _set(self, statement: _Statement, location: Location) -> None:
        keyword, name, text, draft = statement.keyword, statement.name, statement.value, self._draft
        if keyword.endswith("default") and draft.text(name) is not None:
            return
        value = parse(text).evaluate(draft.ad) if keyword.startswith("eval") else UNDEFINED
        if keyword == "evalmacro":
            text = value if isinstance(value, str) else literal(value)
            self._evaluated[name.lower()] = text
            self.assign(name, text.replace("$", "$(DOLLAR)"), location)
        else:
            draft.put(name, literal(value) if keyword.startswith("eval") else text)

    def _move(self, statement: _Statement) -> None:
        draft, moves = self._draft, {statement.name: statement.new}
        if statement.pattern:
            matches = filter(None, map(statement.pattern.search, draft.names()))
            moves = {found.string: _new_name(found, statement.new) for found in matches}
        texts = {name: text for name in moves if (text := draft.text(name)) is not None}
        for name in texts if statement.keyword != "copy" else ():
            draft.put(name, None)
        for name, text in texts.items() if statement.keyword != "delete" else ():
            draft.put(moves[name], text)


@lru_cache(maxsize=256)
def _parse(keyword: str, rest: str, line: str) -> _Statement:
    if keyword not in _FORMS:
        known = ", ".join(_FORMS).upper()
        raise MacroError(f"`{excerpt(line)}` is no statement; they are {known}")
    form, in_words = _FORMS[keyword]
    if (found := re.fullmatch(form, rest, re.DOTALL)) is None:
        raise MacroError(f"expected {keyword.upper()} {in_words}, not `{excerpt(line)}`")
    parts = {name: text for name, text in found.groupdict().items() if text}
    if "value" in parts:
        _expression(parts["value"])
    try:
        pattern = re.compile(parts["pattern"], re.IGNORECASE) if "pattern" in parts else None
    except re.error as error:
        raise MacroError(f"`{excerpt(line)}` has a bad regular expression: {error}") from None
    name, new, value = (parts.get(each, "") for each in ("name", "new", "value"))
    return _Statement(keyword, name, pattern, new, value)


def _expression(text: str) -> Expr:
    try:
        return parse(text)
    except ClassAdSyntaxError as error:
        raise MacroError(f"`{excerpt(text)}` is not a ClassAd expression: {error}") from None


def _new_name(found: re.Match[str], template: str) -> str:
    groups = dict(enumerate([found[0], *found.groups("")]))
    return re.sub(r"\\([0-9])", lambda number: groups.get(int(number[1]), ""), template)


def _from_older_form(text: str) -> str:
    """Turn `[ set_A = 1; copy_B = "C" ]` into statements."""
    ad = _expression(text).tree
    if not isinstance(ad, tree.AdLiteral):
        raise MacroError("expected statements, or one ClassAd in brackets")
    lines: dict[str, list[str]] = {each: [] for each in ("requirements", *_OLDER_PREFIXES)}
    for name, node in ad.attributes:
        value, key = Expr.from_tree(node), name.lower()
        if key == "requirements":
            lines[key].append(f"REQUIREMENTS {value}")
        elif prefix := next((each for each in _OLDER_PREFIXES if key.startswith(each)), None):
            argument = {"copy_": value.evaluate(), "delete_": ""}.get(prefix, value)
            lines[prefix].append(f"{_OLDER_PREFIXES[prefix]} {name[len(prefix) :]} {argument}")
        elif key != "name":
            raise MacroError(f"{name} begins with none of {', '.join(_OLDER_PREFIXES)}")
    return "\n".join(line for group in lines.values() for line in group)
