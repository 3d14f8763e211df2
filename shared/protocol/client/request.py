"""How a request to the schedd is declared, and how it and its reply travel.

A request is the msgpack frame [version, name, fields]. The schedd answers with any number of
["part", value], and then with ["done", value] or ["error", message].

Each kind of request has its own version: the protocol version in which it got its present fields
and reply. So a client of another release is refused only the requests that really differ, and a
DAGMan can run on through an upgrade. To add a request, or to change what one carries, raise
PROTOCOL_VERSION (once for each release) and give the request that number as its `version`.
"""

from collections.abc import Callable, Coroutine, Sequence
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import (
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    Self,
    TypeVar,
    Union,
    dataclass_transform,
    get_args,
    get_origin,
    get_type_hints,
)

SOCKET_NAME = "schedd.sock"
PROTOCOL_VERSION = 2
SCHEDD_IS_OLDER = (
    "The schedd is of an older release of Kuntur than this program, and cannot do what it asks. "
    "Upgrade Kuntur on the schedd's host, or restart the schedd if that has been done."
)
CLIENT_IS_OLDER = (
    "This program is of an older release of Kuntur than the schedd, which no longer does what it "
    "asks. Upgrade Kuntur where the program runs, or restart the program if that has been done."
)

Reply = TypeVar("Reply")
Part = TypeVar("Part")
Caller = TypeVar("Caller")
Decoder = Callable[[Any], Any]


class Route(NamedTuple, Generic[Caller]):
    """A kind of request, and the function that answers it in the schedd."""

    kind: "type[ClientRequest[Any]]"
    handler: Callable[[Caller, Any], Coroutine[Any, Any, object]]


@dataclass_transform(eq_default=False)
class ClientRequest(Generic[Reply]):
    """A request to the schedd. A subclass declares its reply type, wire name and fields.

    It is used like a dataclass. Real ones would add a tenth to the time that a command takes.
    """

    wire_name: ClassVar[str]
    version: ClassVar[int]
    field_names: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls, wire_name: str = "", version: int = 1) -> None:
        super().__init_subclass__()
        cls.wire_name, cls.version = wire_name, version
        cls.field_names = tuple(cls.__annotations__)

    def __init__(self, *values: object, **named: object) -> None:
        vars(self).update(zip(self.field_names, values, strict=False), **named)

    def to_frame(self) -> list[object]:
        fields = {name: getattr(self, name) for name in self.field_names}
        return [self.version, self.wire_name, fields]

    @classmethod
    def reply_types(cls) -> tuple[Any, ...]:
        """The type of the parts, if the reply has any, and then that of its final value."""
        return get_args(vars(cls)["__orig_bases__"][0])

    @classmethod
    def handled_by(
        cls, handler: Callable[[Caller, Self], Coroutine[Any, Any, Reply]]
    ) -> Route[Caller]:
        """Pair this request with a handler, whose signature mypy checks against it."""
        return Route(cls, handler)


class StreamRequest(ClientRequest[Reply], Generic[Part, Reply]):
    """A request whose reply comes in parts, which are followed by a final value."""


@cache
def decoder(expected: Any) -> Decoder:
    """A function that rebuilds the tuples and enums of a type from msgpack's lists and numbers.

    It checks nothing, since a client trusts its schedd. Ads pass through at no cost.
    """
    origin, arguments = get_origin(expected), get_args(expected)
    if origin is tuple:
        return _tuple_decoder(tuple, arguments)
    if isinstance(expected, type) and issubclass(expected, Enum):
        return expected
    if hasattr(expected, "_fields"):
        return _tuple_decoder(expected._make, list(get_type_hints(expected).values()))
    if origin not in (list, Sequence, dict, Union, UnionType):
        return _unchanged
    # What a list or a dict holds, or the X of `X | None`. Keys are always plain.
    inner = decoder([each for each in arguments if each is not NoneType][-1])
    if inner is _unchanged:
        return _unchanged
    if origin is dict:
        return lambda plain: {key: inner(value) for key, value in plain.items()}
    if origin in (list, Sequence):
        return lambda plain: list(map(inner, plain))
    return lambda plain: None if plain is None else inner(plain)


def _tuple_decoder(make: Decoder, members: Sequence[Any]) -> Decoder:
    decoders = [decoder(member) for member in members]
    return lambda plain: make([each(value) for each, value in zip(decoders, plain, strict=True)])


def _unchanged(plain: Any) -> Any:
    return plain
