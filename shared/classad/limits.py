"""Limits on what an expression may cost, since ads come from untrusted users and machines."""

MAX_LENGTH = 1 << 20  # characters in an expression, or in a string that a function builds
MAX_TOKENS = 100_000
MAX_NESTING = 150
MAX_TREE_DEPTH = 300  # brackets and the operators between them; keeps walks within Python's stack
MAX_PATTERN_LENGTH = 1 << 16
MAX_BACKTRACKED_LENGTH = 1 << 16
MAX_REFERENCE_DEPTH = 200
MAX_STEPS = 250_000
STEPS_PER_SECOND = 1_000_000  # roughly
CHARACTERS_PER_STEP = 32


class TooCostlyError(Exception):
    """An evaluation has passed a limit. It ends the whole, so that no `isError` can hide it."""


class Budget:
    """What one evaluation has left to spend, and the attributes that it is in the middle of."""

    __slots__ = ("active", "steps")

    def __init__(self) -> None:
        self.steps = MAX_STEPS
        self.active: set[object] = set()

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise TooCostlyError


class CostMeter:
    """What all evaluations have cost so far. A daemon reads it before and after a job's work."""

    __slots__ = ("overruns", "steps")

    def __init__(self) -> None:
        self.steps = 0
        self.overruns = 0

    def overrun(self) -> None:
        self.steps += MAX_STEPS + 1
        self.overruns += 1


meter = CostMeter()


def check_length(length: int) -> None:
    """Call before building a string whose length an expression chooses."""
    if length > MAX_LENGTH:
        raise TooCostlyError
