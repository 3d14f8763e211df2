"""How jobs are named."""

from typing import NamedTuple, Self


class JobId(NamedTuple):
    cluster: int
    proc: int

    def __str__(self) -> str:
        return f"{self.cluster}.{self.proc}"

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `12.3`; raises ValueError for anything else."""
        cluster, proc = text.split(".")
        return cls(int(cluster), int(proc))
