"""Sets of slots as the bits of an integer, so that one operation deals with thousands."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

# Bit N stands for the free slot whose `number` is N.
SlotSet = int


def without(slots: SlotSet, others: SlotSet) -> SlotSet:
    return slots ^ (slots & others)  # `& ~others` would copy both, to negate them


def numbers_in(slots: SlotSet) -> Iterator[int]:
    while slots:
        yield (number := slots.bit_length() - 1)
        slots ^= 1 << number


@lru_cache(maxsize=2**14)
def _bit_positions(number: int) -> tuple[int, ...]:
    return tuple(numbers_in(number))


class BitSlices:
    """A bit-sliced index: a whole number for each slot, kept as one set for each binary digit.

    A query costs one operation for each digit, however many slots and values there are. Every
    number starts at 0.
    """

    __slots__ = ("_digits",)

    def __init__(self) -> None:
        self._digits: list[SlotSet] = []

    def change(self, slots: SlotSet, old: int, new: int) -> None:
        digits, differing = self._digits, old ^ new
        if differing >> len(digits):
            digits += [0] * (differing.bit_length() - len(digits))
        for place in _bit_positions(differing):
            digits[place] ^= slots

    def assign(self, slots: SlotSet, value: int) -> None:
        digits = self._digits
        digits += [0] * (value.bit_length() - len(digits))
        for place, digit in enumerate(digits):
            digits[place] = digit | slots if value >> place & 1 else digit ^ (digit & slots)

    def subtract(self, slots: SlotSet, amount: int) -> None:
        """Do a long subtraction for all these slots at once. None may fall below 0."""
        digits, borrowing = self._digits, 0
        for place in range((amount & -amount or 1).bit_length() - 1, len(digits)):
            if amount >> place & 1:
                digits[place] ^= slots ^ borrowing
                borrowing |= digits[place] & slots
            elif borrowing:
                digits[place] ^= borrowing
                borrowing &= digits[place]
            elif not amount >> place:
                return

    def at_least(self, least: int) -> SlotSet:
        """The slots whose number is at least `least`, which is positive."""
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

    def first(self, slots: SlotSet, count: int) -> list[int]:
        """The numbers of the `count` slots with the lowest values, in no order."""
        chosen = 0
        for digit in reversed(self._digits):
            lower = without(slots, digit)
            if (size := lower.bit_count()) >= count:
                slots = lower
            elif size:
                chosen, slots, count = chosen | lower, slots ^ lower, count - size
        return [*numbers_in(chosen), *islice(numbers_in(slots), count)]
