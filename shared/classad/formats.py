"""Reads and writes ads as files and command output: old ("long") form, new form, JSON and XML.

Readers return `Attributes`, and writers take them and keep their order.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from . import tree
from .ad import ClassAd, parse
from .parser import ClassAdParser, ClassAdSyntaxError, parse_text
from .unparse import CANONICAL, HTCONDOR, OLD, literal
from .values import UNDEFINED, Attributes, Special

_SAME_IN_BOTH = re.compile(r'0|[1-9][0-9]{0,17}|"[ !#-\[\]-~]{0,999}"')  # old and new syntax
_OLD_LINE = r"(?sa)([A-Za-z_][\w.]*+|'(?:[^'\\]|\\.)*+')\s*+=(?!=)\s*+(.*)"
_OLD_SEPARATORS = ("***", "--")  # the banners of history files and of condor_q
_JSON_EXPRESSION = r"(?s)/Expr\((.*)\)/"
_XML_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;"}
    | {chr(code): "\ufffd" for code in range(32) if chr(code) not in "\t\n\r"}
)
_XML_HEADER = '<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n'


def to_old_syntax(text: str) -> str:
    """One expression, as the old form spells it."""
    return text if _SAME_IN_BOTH.fullmatch(text) else OLD.member(text)


def from_old_syntax(text: str) -> str:
    """In old syntax a backslash escapes nothing but a quote that does not end the line."""
    return re.sub(r'(?s)\\(?!".)', r"\\\\", text.strip())


def write_old(ad: Mapping[str, str]) -> str:
    """`Name = value` lines. A blank line, which is the caller's to add, separates ads."""
    return "".join(map(old_line, ad, ad.values()))


def old_line(name: str, text: str) -> str:
    return f"{_old_name(name)} = {to_old_syntax(text)}\n"


@lru_cache(maxsize=1024)
def _old_name(name: str) -> str:
    return name if re.fullmatch(r"(?a)[A-Za-z_][\w.]*", name) else OLD.name(name)


def json_object(ad: Mapping[str, str], indent: int | None = 2) -> str:
    """One ad; on one line if `indent` is None."""
    text = json.dumps(json_data(ad), indent=indent, ensure_ascii=False)
    # HTCondor tells an expression from a string by these escaped slashes.
    return re.sub(r'"(?:[^"\\]++|\\.)*+"', _mark_expression, text)


def json_data(ad: Mapping[str, str]) -> dict[str, Any]:
    """The ad as plain Python data, in which an expression is the string `/Expr(...)/`."""
    return {name: _json_value(parse_text(text).tree) for name, text in ad.items()}


def _json_value(node: tree.Node) -> Any:
    match node:
        case tree.Literal(value) if value is UNDEFINED:
            return None
        case tree.Literal(str(value)) if re.fullmatch(_JSON_EXPRESSION, value):
            pass  # wrapped like an expression, so that it is not read back as the one it resembles
        case tree.Literal(str(value) | int(value)):
            return value
        case tree.Literal(float(value)) if math.isfinite(value):
            return value
        case tree.ListLiteral(items):
            return [_json_value(item) for item in items]
        case tree.AdLiteral(attributes):
            return {name: _json_value(value) for name, value in attributes}
    return f"/Expr({HTCONDOR.node(node)})/"


def _mark_expression(string: re.Match[str]) -> str:
    match = re.fullmatch(_JSON_EXPRESSION, string[0][1:-1])
    return rf'"\/Expr({match[1]})\/"' if match else string[0]


def write_xml(ads: Iterable[Mapping[str, str]]) -> str:
    """A whole document, as `condor_q -xml` writes it."""
    lines = ["<classads>"]
    for ad in ads:
        members = (
            f"    {_xml_attribute(name, parse_text(text).tree)}" for name, text in ad.items()
        )
        lines += ["<c>", *members, "</c>", ""]
    return _XML_HEADER + "\n".join(lines) + "\n</classads>\n"


def _xml_attribute(name: str, node: tree.Node) -> str:
    return f'<a n="{name.translate(_XML_ESCAPES)}">{_xml_value(node)}</a>'


def _xml_value(node: tree.Node) -> str:
    match node:
        case tree.Literal(Special() as value):
            return "<un/>" if value is UNDEFINED else "<er/>"
        case tree.Literal(bool(value)):
            return '<b v="t"/>' if value else '<b v="f"/>'
        case tree.Literal(int(value)):
            return f"<i>{value}</i>"
        case tree.Literal(float(value)):
            return f"<r>{HTCONDOR.finite(value)}</r>"
        case tree.Literal(str(value)):
            return f"<s>{value.translate(_XML_ESCAPES)}</s>"
        case tree.ListLiteral(items):
            return f"<l>{''.join(map(_xml_value, items))}</l>"
        case tree.AdLiteral(attributes):
            return f"<c>{''.join(_xml_attribute(*attribute) for attribute in attributes)}</c>"
    return f"<e>{HTCONDOR.node(node).translate(_XML_ESCAPES)}</e>"


def read_ads(text: str, source: str = "input") -> list[Attributes]:
    """The ads in old, new or JSON form, whichever `text` has. Errors name `source`."""
    text = text.removeprefix("\ufeff")
    if re.match(r'\s*+(?:\[\s*+\{|\{\s*+["}])', text):
        return read_json(text, source)
    if re.match(r"\s*+(?:[\[{]|/[/*])", text):
        return read_new(text, source)
    return read_old(text, source)


def read_old(text: str, source: str = "input") -> list[Attributes]:
    ads = [ClassAd()]
    for number, line in enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1):
        line = line.strip()
        if not line or line.startswith(_OLD_SEPARATORS):
            ads.append(ClassAd())
        elif not line.startswith("#"):
            try:
                ads[-1].set_text(*_read_old_line(line))
            except ClassAdSyntaxError as error:
                raise ClassAdSyntaxError(f"{source}, line {number}: {error}") from None
    return [attributes for ad in ads if (attributes := ad.own())]


def _read_old_line(line: str) -> tuple[str, str]:
    match = re.fullmatch(_OLD_LINE, line)
    if not match:
        hint = " (save the file as UTF-8)" if "\0" in line else ""
        raise ClassAdSyntaxError(f"expected Name = value but found {line[:40]!r}{hint}")
    name, text = match[1], from_old_syntax(match[2])
    if name.startswith("'") and isinstance(quoted := parse(name).tree, tree.Reference):
        name = quoted.name
    parse(text)
    return name, text


def read_new(text: str, source: str = "input") -> list[Attributes]:
    """Bracketed ads, one after another or as a list. The limits on size apply to the whole."""
    try:
        records = ClassAdParser(text.removeprefix("\ufeff")).parse_ads()
    except ClassAdSyntaxError as error:
        raise ClassAdSyntaxError(f"{source}: {error}") from None
    return [{name: CANONICAL.node(value) for name, value in ad.attributes} for ad in records]


def read_json(text: str, source: str = "input") -> list[Attributes]:
    """An object, an array of objects, or several of either one after another."""
    text = text.removeprefix("\ufeff")
    decoder, space = json.JSONDecoder(), re.compile(r"\s*")
    ads = []
    position = 0
    try:
        while (blank := space.match(text, position)) and blank.end() < len(text):
            data, position = decoder.raw_decode(text, blank.end())
            ads += [_from_json_object(ad) for ad in (data if isinstance(data, list) else [data])]
    except (ValueError, OverflowError, ClassAdSyntaxError) as error:
        raise ClassAdSyntaxError(f"{source}: {error}") from None
    except RecursionError:
        raise ClassAdSyntaxError(f"{source}: the JSON is nested too deeply") from None
    return ads


def _from_json_object(data: object) -> Attributes:
    if not isinstance(data, dict):
        raise ClassAdSyntaxError("each ad must be a JSON object")
    return ClassAd({name: str(parse(_from_json(value))) for name, value in data.items()}).own()


def _from_json(value: object) -> str:
    if isinstance(value, dict):
        return CANONICAL.record([(name, _from_json(item)) for name, item in value.items()])
    if isinstance(value, list):
        return "{ " + ",".join(map(_from_json, value)) + " }"
    if isinstance(value, str) and (match := re.fullmatch(_JSON_EXPRESSION, value)):
        return str(parse(match[1]))
    return literal(value)
