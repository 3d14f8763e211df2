"""Batches of messages as versioned, checked plain data."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ..errors import KunturError

WIRE_VERSION = 1


class Record(msgspec.Struct, omit_defaults=True):
    """A part of a message. Fields added later need defaults, so that releases can mix."""


class Message(Record, tag=True):
    """Travels under its class name, which therefore never changes."""


class BadMessageError(KunturError):
    pass


def batch_to_plain(messages: Sequence[Message]) -> list[Any]:
    return [WIRE_VERSION, msgspec.to_builtins(messages, builtin_types=(bytes,))]


def batch_from_plain(plain: object, expected: Any) -> list[Any]:
    """Check `plain` against `expected`, a message class or a union of them."""
    match plain:
        case [version, messages] if version == WIRE_VERSION:
            try:
                return msgspec.convert(messages, list[expected], builtin_types=(bytes,))
            except msgspec.ValidationError as error:
                raise BadMessageError(str(error)) from None
    raise BadMessageError(f"not a batch of wire version {WIRE_VERSION}")
