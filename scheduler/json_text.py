"""JSON for what is stored for every job. msgspec is several times quicker than `json`.

It refuses the lone surrogates that stand for bytes which are not UTF-8, so `json` does those.
"""

import json
from typing import Any

import msgspec

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
# What an earlier release stored may hold NaN or Infinity, which no log can show.
_decode_leniently = json.JSONDecoder(parse_constant=lambda _: 0.0).decode


def to_json(value: object) -> str:
    try:
        return _encode(value).decode()
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":"))


def from_json(text: str) -> Any:
    try:
        return _decode(text)
    except (msgspec.DecodeError, UnicodeEncodeError):
        return _decode_leniently(text)
