"""What `condor_userprio` and `kuntur why` ask of the negotiator, by way of a schedd."""

from msgspec import field

from ..classad import Attributes
from .client.diagnosis import MatchOutlook
from .client.pool import AccountEdit
from .codec import Message, WireRecord


class AccountRequest(Message):
    """Reads or edits the accounts. Answered in Redis, under `keys.negotiator_answer(token)`."""

    token: str
    edit: AccountEdit | None = None
    name: str = ""
    value: float = 0.0
    # If given, the reply has the outlooks of these, and no accounts.
    autoclusters: list[str] | None = field(default=None, name="groups")


class AccountAnswer(WireRecord):
    """The answer to an `AccountRequest`, written once any edit is stored."""

    ads: list[Attributes] = []  # noqa: RUF012 (msgspec copies it)
    error: str = ""
    outlooks: dict[str, MatchOutlook] = field(default_factory=dict, name="prospects")
