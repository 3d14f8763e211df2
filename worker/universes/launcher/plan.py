"""What the starter tells a node's launcher."""

import json
import os
from typing import NamedTuple, Self

PLAN_FILE = "plan"


class Peer(NamedTuple):
    address: str
    port: int
    cores: int


class Plan(NamedTuple):
    system: str
    program: str  # mpirun, or PVM's console
    argv: list[str]  # the job's own, on this node
    threads: int  # for each MPI process
    node: int
    secret: str
    own: Peer
    peers: list[Peer]  # on node 0, all of them

    def to_bytes(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def read(cls, folder: str) -> Self:
        with open(os.path.join(folder, PLAN_FILE), "rb") as file:
            plan = cls(*json.load(file))
        return plan._replace(own=Peer(*plan.own), peers=[Peer(*peer) for peer in plan.peers])

    def key(self, node: int) -> bytes:
        """Each node's differs, so that an answer meant for one opens no other."""
        return f"{self.secret} {node}".encode()
