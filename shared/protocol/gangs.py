"""The barrier at which a gang's nodes wait, with their inputs in place, until all have come."""

from typing import Annotated

from msgspec import Meta

from .codec import Message, Record


class Contact(Record):
    """Where a node can be reached. Bounded, since one machine's word goes into another's files."""

    address: Annotated[str, Meta(pattern=r"\A[0-9.]{7,15}\Z")]
    port: Annotated[int, Meta(ge=1, le=65535)]
    cores: Annotated[int, Meta(ge=1, le=2**16)]


class Begin(Message):
    """Every node is ready. The answer to each `Progress` that still has a `contact`."""

    attempt: int
    peers: list[Contact]  # node 0 gets every node's, the others only node 0's
