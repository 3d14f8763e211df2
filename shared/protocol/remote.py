"""A user's request that one schedd passes to another, and the bytes of its answer."""

from .codec import Message


class RelayRequest(Message, tag="Ask"):
    """A user's request, passed on to the schedd that they named."""

    call: int  # chosen by the asking schedd
    user: str  # only says whose jobs are "mine": it gives no rights
    request: bytes  # as on the users' socket


class RelayCredit(Message, tag="Credit"):
    """How much of the reply the caller has taken. Its repeats show that it is still there."""

    call: int
    taken: int


class RelayCancel(Message, tag="HangUp"):
    """The caller wants no more of the reply."""

    call: int


class RelayData(Message, tag="Piece"):
    """Part of the reply. One without data shows that more is being worked on."""

    call: int
    offset: int
    data: bytes = b""


ToRemoteSchedd = RelayRequest | RelayCredit | RelayCancel
