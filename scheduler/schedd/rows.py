"""A job's own attributes as one string, at a fifth of the memory that an ad takes."""

import sys
from collections.abc import Callable
from functools import lru_cache
from operator import itemgetter

from ...shared.classad import Attributes

SEPARATOR = "\0"

_COMMON_CHARACTERS = 2**14


class Shape:
    """What the rows of a sweep have in common."""

    __slots__ = ("expands", "keys", "names", "size")

    def __init__(self, names: tuple[str, ...], expands: bool) -> None:
        self.names = names
        self.keys = frozenset(map(str.lower, names))
        self.size = sum(map(len, names))
        self.expands = expands  # whether a text holds $$()


_shape = lru_cache(maxsize=1024)(Shape)
_common = lru_cache(maxsize=1024)(str)


def with_common_texts(attributes: Attributes) -> Attributes:
    """For a cluster's ad, most of whose texts are those of the clusters before it."""
    return {
        name: _common(text) if len(text) < _COMMON_CHARACTERS else text
        for name, text in attributes.items()
    }


def size_of(attributes: Attributes) -> int:
    """About the bytes that they take."""
    return sum(map(len, attributes)) + sum(map(text_size, attributes.values()))


def text_size(text: str) -> int:
    return len(text) if text.isascii() else sys.getsizeof(text)


def pack_row(own: Attributes) -> tuple[Shape, str] | None:
    """None if a text holds the separator, or if two names differ only in their letters' case."""
    row = SEPARATOR.join(own.values())
    shape = _shape(tuple(own), "$$(" in row)
    return (shape, row) if row.count(SEPARATOR) + 1 == len(own) == len(shape.keys) else None


@lru_cache(maxsize=1024)
def places(shape: Shape, keys: frozenset[str]) -> tuple[tuple[str, int], ...]:
    """The names that are among these lower-case ones, each with its place in a row."""
    return tuple((name, place) for place, name in enumerate(shape.names) if name.lower() in keys)


def picker(shape: Shape, keys: frozenset[str]) -> Callable[[list[str]], object]:
    """Takes from a row's texts what tells it apart in these attributes, of which it has some."""
    return itemgetter(*(place for _, place in places(shape, keys)))
