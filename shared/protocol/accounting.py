"""What `condor_userprio` and `kuntur why` ask of the negotiator, by way of a schedd."""

from ..classad import Attributes
from ..client.requests import AccountEdit
from ..client.standing import Prospect
from .codec import Message, Record


class AccountRequest(Message):
    """Answered in Redis, under `keys.negotiator_answer(token)`, once any edit is stored."""

    token: str
    edit: AccountEdit | None = None
    name: str = ""
    value: float = 0.0
    groups: list[str] | None = None  # of waiting jobs, to have their prospects and no accounts


class AccountAnswer(Record):
    ads: list[Attributes] = []  # noqa: RUF012 (msgspec copies it)
    error: str = ""
    prospects: dict[str, Prospect] = {}  # noqa: RUF012
