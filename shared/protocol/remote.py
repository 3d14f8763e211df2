"""A user's request that one schedd passes to another, and the bytes of its answer."""

from .codec import Message


class Ask(Message):
    call: int  # chosen by the asking schedd
    user: str  # only says whose jobs are "mine": it gives no rights
    request: bytes  # as on the users' socket


class Credit(Message):
    """How much the asker has passed on. Repeated, which also shows that it is still there."""

    call: int
    taken: int


class HangUp(Message):
    call: int


class Piece(Message):
    """Part of the answer. One without data shows that more is being worked on."""

    call: int
    offset: int
    data: bytes = b""


Question = Ask | Credit | HangUp
