"""Turns the text of an expression into a syntax tree. `parse_text` does so once for each text."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..errors import KunturError
from . import tree, values
from .limits import CHARACTERS_PER_STEP, MAX_LENGTH, MAX_NESTING, MAX_TOKENS, MAX_TREE_DEPTH
from .tree import Literal, Node

CONSTANTS: dict[str, bool | values.Special] = {
    "true": True,
    "false": False,
    "undefined": values.UNDEFINED,
    "error": values.ERROR,
}
WORD_OPERATORS = {"is": "=?=", "isnt": "=!="}

_TOKEN = r"""(?xsa)
    (?: \s++ | //[^\n]*+ | /\*.*?\*/ )*+
    (?: (?P<name> [A-Za-z_]\w*+ )
      | (?P<real> \d*+\.\d++ (?:[eE][-+]?\d++)? | \d++[eE][-+]?\d++ )
      | (?P<integer> \d++ )
      | (?P<string> "(?:[^"\\]++|\\.)*+" )
      | (?P<quoted> '(?:[^'\\]++|\\.)*+' )
      | (?P<unclosed> ["'] | /\* )
      | (?P<operator> =[?!]= | >>> | << | >> | [<>=!]= | && | \|\| | \?\s*+:
                    | [-+*/%<>=!~&|^?:.,;(){}\[\]] )
      | (?P<end> \Z )
      | (?P<stray> . )
    )"""
_ESCAPE = rb"(?s)\\(?:([0-3][0-7]{2}|[0-7]{1,2})|(.))"
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v", strict=True))
_LEVELS = ["||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %"]
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS, 1) for symbol in row.split()}
_PREFIXES = ("-", "+", "!", "~")
_NUMBERS = ("integer", "real")
_EXCERPT = 40
_CACHE_ENTRIES = 50_000
_CACHE_WEIGHT = 1_000_000


class ClassAdSyntaxError(KunturError):
    """Text that is not a ClassAd expression, or not an ad."""


class _Token(NamedTuple):
    """One word, number, string or operator of an expression."""

    kind: str  # name, constant, integer, real, string, end, or an operator's own symbol
    text: str  # without quotes and escapes
    start: int


def _syntax_error(problem: str, source: str, position: int) -> ClassAdSyntaxError:
    start, end = max(position - _EXCERPT, 0), position + _EXCERPT
    excerpt = "..." * (start > 0) + source[start:end] + "..." * (end < len(source))
    shown = "".join(character if character.isprintable() else " " for character in excerpt)
    place = f"column {position - source.rfind(chr(10), 0, position)}"
    if "\n" in source:
        place = f"line {source.count(chr(10), 0, position) + 1}, {place}"
    return ClassAdSyntaxError(f"{problem} at {place} of: {shown}")


def _tokenize(source: str) -> list[_Token]:
    """The tokens, of which the last is `end`."""
    if len(source) > MAX_LENGTH:
        raise ClassAdSyntaxError(f"the expression is longer than {MAX_LENGTH:,} characters")
    tokens = []
    for match in re.finditer(_TOKEN, source):
        tokens.append(_make_token(match))
        if match.lastgroup == "end":
            break
        if len(tokens) > MAX_TOKENS:
            raise ClassAdSyntaxError(f"the expression has more than {MAX_TOKENS:,} tokens")
    return tokens


def _make_token(match: re.Match[str]) -> _Token:
    kind = str(match.lastgroup)
    text, start = match[kind], match.start(kind)
    if kind == "name":
        word = text.lower()
        kind = "constant" if word in CONSTANTS else WORD_OPERATORS.get(word, kind)
    elif kind == "operator":
        kind = "?:" if text[0] == "?" and text[-1] == ":" else text
    elif kind in ("string", "quoted"):
        kind = "name" if kind == "quoted" else kind
        try:
            text = _unescape(text[1:-1])
        except UnicodeEncodeError:
            raise _syntax_error("invalid Unicode in quotes", match.string, start) from None
        if "\0" in text:
            raise _syntax_error("a NUL character in quotes", match.string, start)
    elif kind == "unclosed":
        raise _syntax_error(f"nothing closes the {text}", match.string, start)
    elif kind == "stray":
        raise _syntax_error(f"unexpected character {text!r}", match.string, start)
    return _Token(kind, text, start)


def _unescape(body: str) -> str:
    def replace(match: re.Match[bytes]) -> bytes:
        if match[1]:
            return bytes([int(match[1], 8)])
        return bytes([_CONTROLS.get(match[2][0], match[2][0])])

    if body.isascii() and "\\" not in body:
        return body
    return values.from_bytes(re.sub(_ESCAPE, replace, values.to_bytes(body)))


class ClassAdParser:
    """Parses one expression, or one file of ads, by precedence climbing."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._tokens = _tokenize(source)[::-1]
        self._depth = 0
        self.token_count = len(self._tokens)

    def parse(self) -> Node:
        node = self._expression()
        self._expect("end", "an operator")
        self._check_depth([node])
        return node

    def parse_ads(self) -> list[tree.AdLiteral]:
        """Ads one after another, which may have commas between and braces around them."""
        ads = []
        closer = "}" if self._accept("{") else "end"
        while self._next != closer:
            self._expect("[")
            ads.append(self._record())
            self._accept(",")
        self._accept("}")
        self._expect("end", "nothing more")
        self._check_depth(ads)
        return ads

    def _expression(self) -> Node:
        branches = []
        node = self._operations(1)
        while self._accept("?"):
            self._descend()
            branches.append((node, self._expression()))
            self._depth -= 1
            self._expect(":")
            node = self._operations(1)
        return tree.Conditional(tuple(branches), node) if branches else node

    def _operations(self, lowest: int) -> Node:
        self._descend()
        node = self._operand()
        rest = []
        # Each operator met here binds no tighter than the last, so left to right is right.
        while (level := _PRECEDENCE.get(self._next, 0)) >= max(lowest, _PRECEDENCE["|"]):
            rest.append((self._tokens.pop().kind, self._operations(level + 1)))
        if rest:
            node = tree.Binary(node, tuple(rest))
        while (level := _PRECEDENCE.get(symbol := self._next, 0)) >= lowest:
            operands = [node]
            while self._accept(symbol):
                operands.append(self._operations(level + 1))
            node = tree.ShortCircuit(symbol, tuple(operands))
        self._depth -= 1
        return node

    def _operand(self) -> Node:
        """Prefix operators, and `?:`, which binds tighter than they do."""
        operands: list[Node] = []
        while not operands or self._accept("?:"):
            if self._next in _PREFIXES and not self._at_negative_number():
                self._descend()
                operands.append(tree.Unary(self._tokens.pop().kind, self._operand()))
                self._depth -= 1
            else:
                operands.append(self._with_suffixes(self._primary()))
        return operands[0] if len(operands) == 1 else tree.ShortCircuit("?:", tuple(operands))

    def _with_suffixes(self, node: Node) -> Node:
        depth = self._depth
        while self._next in (".", "["):
            self._descend()
            if self._tokens.pop().kind == ".":
                node = tree.Select(node, self._name())
            else:
                node = tree.Subscript(node, self._expression())
                self._expect("]")
        self._depth = depth
        return node

    def _primary(self) -> Node:
        token = self._tokens.pop()
        match token.kind:
            case "name" if self._accept("("):
                return tree.FunctionCall(token.text, self._items(")"))
            case "name":
                return tree.Reference(token.text)
            case "integer" | "real":
                return self._number(token, 1)
            case "-":
                return self._number(self._tokens.pop(), -1)
            case "string":
                pieces = [token.text]
                while self._next == "string":
                    pieces.append(self._tokens.pop().text)
                return tree.Literal("".join(pieces))
            case "constant":
                return tree.Literal(CONSTANTS[token.text.lower()])
            case "(":
                inner = self._expression()
                self._expect(")")
                return tree.Parentheses(inner)
            case "{":
                return tree.ListLiteral(self._items("}"))
            case "[":
                return self._record()
            case ".":
                return tree.Reference(self._name(), absolute=True)
        raise self._unexpected(token, "a value")

    def _number(self, token: _Token, sign: int) -> Node:
        if token.kind == "real":
            return tree.Literal(sign * float(token.text))
        digits = token.text.lstrip("0")
        if digits and digits != token.text:
            raise self._error("an integer cannot start with 0", token)
        # Twenty digits already overflow, and Python refuses to convert thousands.
        number = sign * int(token.text[:20])
        if not values.MIN_INTEGER <= number <= values.MAX_INTEGER:
            raise self._error("the integer does not fit in 64 bits", token)
        return tree.Literal(number)

    def _items(self, closer: str) -> tuple[Node, ...]:
        items: list[Node] = []
        while not self._accept(closer):
            if items:
                self._expect(",", f"',' or '{closer}'")
            items.append(self._expression())
        return tuple(items)

    def _record(self) -> tree.AdLiteral:
        attributes = {}
        while not self._accept("]"):
            name = self._name()
            self._expect("=")
            attributes[name.lower()] = (name, self._expression())
            if self._next != "]":
                self._expect(";", "';' or ']'")
            while self._accept(";"):
                pass
        return tree.AdLiteral(tuple(attributes.values()))

    def _name(self) -> str:
        return self._expect("name", "an attribute name").text

    @property
    def _next(self) -> str:
        return self._tokens[-1].kind

    def _at_negative_number(self) -> bool:
        return self._next == "-" and self._tokens[-2].kind in _NUMBERS

    def _accept(self, kind: str) -> bool:
        found = self._tokens[-1].kind == kind
        if found:
            self._tokens.pop()
        return found

    def _expect(self, kind: str, wanted: str = "") -> _Token:
        token = self._tokens.pop()
        if token.kind != kind:
            raise self._unexpected(token, wanted or f"'{kind}'")
        return token

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self._error(f"nested more than {MAX_NESTING} deep", self._tokens[-1])

    def _check_depth(self, level: Sequence[Node]) -> None:
        if self.token_count > MAX_TREE_DEPTH:
            for _ in range(MAX_TREE_DEPTH):
                level = [child for node in level for child in tree.children(node)]
            if level:
                raise ClassAdSyntaxError(f"operators are nested more than {MAX_TREE_DEPTH} deep")

    def _unexpected(self, token: _Token, wanted: str) -> ClassAdSyntaxError:
        found = {"end": "the end", "string": "a string"}.get(token.kind, repr(token.text[:40]))
        return self._error(f"expected {wanted} but found {found}", token)

    def _error(self, problem: str, token: _Token) -> ClassAdSyntaxError:
        return _syntax_error(problem, self._source, token.start)


class ParsedText:
    """The syntax tree of one text, which all ads with that text share, and its compiled code."""

    __slots__ = ("code", "constant", "problem", "tree", "weight")

    def __init__(self, tree: Node, weight: int = 1, problem: str = "") -> None:
        self.tree = tree
        self.weight = weight  # the steps that one pass over it costs
        self.problem = problem  # why the text did not parse
        self.constant: values.Value | None = tree.value if isinstance(tree, Literal) else None
        self.code: values.Code | None = None  # set by the evaluator, on first use


class _ParseCache(dict[str, ParsedText]):
    """Parsed texts. It is emptied when full, which keeps a hit down to one dictionary look-up."""

    weight = 0

    def __missing__(self, text: str) -> ParsedText:
        if len(self) >= _CACHE_ENTRIES or self.weight >= _CACHE_WEIGHT:
            self.clear()
            self.weight = 0
        parsed = self[text] = _read(text)
        self.weight += parsed.weight
        return parsed


# Text that is no expression gives the constant ERROR, and a `problem`.
parse_text: Callable[[str], ParsedText] = _ParseCache().__getitem__


def _read(text: str) -> ParsedText:
    weight = 1 + len(text) // CHARACTERS_PER_STEP
    if plain := _plain_literal(text):
        return ParsedText(plain, weight)
    try:
        parser = ClassAdParser(text)
        # An escape takes about as long to read as a token.
        return ParsedText(parser.parse(), weight + parser.token_count + text.count("\\") // 4)
    except ClassAdSyntaxError as error:
        return ParsedText(Literal(values.ERROR), weight + min(len(text), MAX_TOKENS), str(error))


def _plain_literal(text: str) -> Literal | None:
    """Most attributes are simple literals, which need no parser."""
    if text.startswith('"'):
        simple = text.find('"', 1) == len(text) - 1 and "\\" not in text and text.isprintable()
        return Literal(text[1:-1]) if simple and len(text) <= MAX_LENGTH else None
    if len(text) > 18 or not text.isascii():
        return None
    whole, point, fraction = text.partition(".")
    if not whole.isdigit():
        return Literal(CONSTANTS[text]) if text in CONSTANTS else None
    if point:
        return Literal(float(text)) if fraction.isdigit() else None
    return Literal(int(text)) if text == "0" or text[0] != "0" else None
