"""The pool that the submit host belongs to."""

from ....shared.brokers.credentials import Credentials
from ....shared.brokers.redis_link import persistently
from ...flock import HOME
from ..advertiser import Advertiser
from ..demand import Group
from ..remote.answering import Answer
from .pool import Duty, Host, Pool


class HomePool(Pool):
    def __init__(self, credentials: Credentials, host: Host, answer: Answer) -> None:
        super().__init__(HOME, credentials, host, answer)
        self.advertiser = Advertiser(credentials.name, host.clerk, self.collector, host.options)

    async def join(self) -> None:
        await self.link.open()
        await persistently(self.advertiser.advertise)

    def may_run(self, group: Group) -> bool:
        return not group.is_local

    def _duties(self) -> list[Duty]:
        return [self.advertiser.run(), self._follow_significant_names()]
