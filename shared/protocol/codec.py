"""The base classes of the daemons' messages, and their conversion to and from plain data."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ..errors import KunturError

WIRE_VERSION = 1


class WireRecord(msgspec.Struct, omit_defaults=True):
    """A part of a message. Fields added later need defaults, so that releases can mix."""


class Message(WireRecord, tag=True):
    """A message between daemons. It travels under its class name, unless `tag` gives another.

    That name and those of its fields never change on the wire, so that releases can mix.
    """


class BadMessageError(KunturError):
    """A batch is of another wire version, or does not hold the expected messages."""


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
