"""JSON for what is stored for every job. msgspec is several times quicker than `json`.

It refuses the lone surrogates that stand for bytes which are not UTF-8, and writes NaN and infinity
as null, which does not load as a number. So `json` does those.
"""

import json
import re
from typing import Any

import msgspec

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_NULL_VALUE = re.compile(r"null(?<=[:,\[]null)")  # the word first, which is quick to search for
# What an earlier release stored may hold NaN or Infinity, which no log can show.
_decode_leniently = json.JSONDecoder(parse_constant=lambda _: 0.0).decode


def to_json(value: object) -> str:
    try:
        if not _NULL_VALUE.search(text := _encode(value).decode()):
            return text
    except UnicodeEncodeError:
        pass
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def from_json(text: str) -> Any:
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeEncodeError):
        return _decode_leniently(text)
