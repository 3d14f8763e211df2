"""Builds the syntax tree from tokens, by precedence climbing."""

from collections.abc import Sequence

from . import tree
from .lexer import CONSTANTS, ClassAdSyntaxError, Token, syntax_error, tokenize
from .limits import MAX_NESTING, MAX_TREE_DEPTH
from .tree import Node
from .values import MAX_INTEGER, MIN_INTEGER

_LEVELS = ["||", "&&", "|", "^", "&", "== != =?= =!=", "< <= > >=", "<< >> >>>", "+ -", "* / %"]
_PRECEDENCE = {symbol: level for level, row in enumerate(_LEVELS, 1) for symbol in row.split()}
_PREFIXES = ("-", "+", "!", "~")
_NUMBERS = ("integer", "real")


class Parser:
    """Reads one expression, or one file of ads."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._tokens = tokenize(source)[::-1]
        self._depth = 0
        self.token_count = len(self._tokens)

    def parse(self) -> Node:
        node = self._expression()
        self._expect("end", "an operator")
        self._check_depth([node])
        return node

    def parse_ads(self) -> list[tree.Record]:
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
                return tree.Call(token.text, self._items(")"))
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
                return tree.List(self._items("}"))
            case "[":
                return self._record()
            case ".":
                return tree.Reference(self._name(), absolute=True)
        raise self._unexpected(token, "a value")

    def _number(self, token: Token, sign: int) -> Node:
        if token.kind == "real":
            return tree.Literal(sign * float(token.text))
        digits = token.text.lstrip("0")
        if digits and digits != token.text:
            raise self._error("an integer cannot start with 0", token)
        # Twenty digits already overflow, and Python refuses to convert thousands.
        number = sign * int(token.text[:20])
        if not MIN_INTEGER <= number <= MAX_INTEGER:
            raise self._error("the integer does not fit in 64 bits", token)
        return tree.Literal(number)

    def _items(self, closer: str) -> tuple[Node, ...]:
        items: list[Node] = []
        while not self._accept(closer):
            if items:
                self._expect(",", f"',' or '{closer}'")
            items.append(self._expression())
        return tuple(items)

    def _record(self) -> tree.Record:
        attributes = {}
        while not self._accept("]"):
            name = self._name()
            self._expect("=")
            attributes[name.lower()] = (name, self._expression())
            if self._next != "]":
                self._expect(";", "';' or ']'")
            while self._accept(";"):
                pass
        return tree.Record(tuple(attributes.values()))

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

    def _expect(self, kind: str, wanted: str = "") -> Token:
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

    def _unexpected(self, token: Token, wanted: str) -> ClassAdSyntaxError:
        found = {"end": "the end", "string": "a string"}.get(token.kind, repr(token.text[:40]))
        return self._error(f"expected {wanted} but found {found}", token)

    def _error(self, problem: str, token: Token) -> ClassAdSyntaxError:
        return syntax_error(problem, self._source, token.start)
