"""What `kuntur up` tells the master to run."""

import json
from typing import NamedTuple, Self

from .programs import Programs, RabbitPrograms, RedisPrograms


class Plan(NamedTuple):
    programs: Programs
    machines: list[str]
    schedds: list[str]
    daemons: list[tuple[str, str]]  # each one's kind and broker account

    def to_json(self) -> str:
        return json.dumps(self)

    @classmethod
    def from_json(cls, text: str) -> Self:
        (redis, rabbitmq, redis_from_conda), machines, schedds, daemons = json.loads(text)
        programs = Programs(RedisPrograms(*redis), RabbitPrograms(*rabbitmq), redis_from_conda)
        return cls(programs, machines, schedds, [(kind, account) for kind, account in daemons])
