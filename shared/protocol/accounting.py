"""What `condor_userprio` asks of the negotiator, by way of a schedd."""

from ..classad import Attributes
from ..client.requests import AccountEdit
from .codec import Message, Record


class AccountRequest(Message):
    """Answered in Redis, under `keys.negotiator_answer(token)`, once any edit is stored."""

    token: str
    edit: AccountEdit | None = None
    name: str = ""
    value: float = 0.0


class AccountAnswer(Record):
    ads: list[Attributes] = []  # noqa: RUF012 (msgspec copies it)
    error: str = ""
