"""Sets of free slots as the bits of an integer, so that one operation deals with thousands."""

from collections.abc import Iterator
from functools import lru_cache

# Bit N stands for the free slot whose `number` is N.
SlotSet = int


def without(slots: SlotSet, others: SlotSet) -> SlotSet:
    return slots ^ (slots & others)  # `& ~others` would copy both, to negate them


def numbers_in(slots: SlotSet) -> Iterator[int]:
    while slots:
        yield (number := slots.bit_length() - 1)
        slots ^= 1 << number


@lru_cache(maxsize=2**14)
def _places(number: int) -> tuple[int, ...]:
    return tuple(numbers_in(number))


class Scale:
    """A whole number for each slot, at first 0, kept as one set of slots for each binary digit.

    So a question costs an operation for each digit, however many slots and values there are.
    """

    __slots__ = ("_digits",)

    def __init__(self) -> None:
        self._digits: list[SlotSet] = []

    def change(self, slots: SlotSet, old: int, new: int) -> None:
        digits, differing = self._digits, old ^ new
        if differing >> len(digits):
            digits += [0] * (differing.bit_length() - len(digits))
        for place in _places(differing):
            digits[place] ^= slots

    def at_least(self, least: int) -> SlotSet:
        """`least` is positive."""
        digits = self._digits
        if least >> len(digits):
            return 0
        lowest = (least & -least).bit_length() - 1
        found = digits[lowest]
        for place in range(lowest + 1, len(digits)):
            found = found & digits[place] if least >> place & 1 else found | digits[place]
        return found

    def highest(self, slots: SlotSet) -> SlotSet:
        for digit in filter(None, reversed(self._digits)):
            slots = slots & digit or slots
        return slots

    def lowest(self, slots: SlotSet) -> SlotSet:
        for digit in reversed(self._digits):
            slots = slots ^ (slots & digit) or slots
        return slots
