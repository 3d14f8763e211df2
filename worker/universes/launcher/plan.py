"""What the starter tells a node's launcher."""

import json
import os
from typing import NamedTuple, Self

PLAN_FILE = "plan"


class NodeAddress(NamedTuple):
    """Where a node's launcher listens, and how many cores the node has."""

    address: str
    port: int
    cores: int


class NodePlan(NamedTuple):
    """All that one node's launcher needs, passed in a JSON file."""

    system: str
    program: str  # mpirun, or PVM's console
    argv: list[str]  # the job's own, on this node
    threads: int  # for each MPI process
    node: int
    secret: str
    own: NodeAddress
    peers: list[NodeAddress]  # on node 0, all of them

    def to_bytes(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def read(cls, folder: str) -> Self:
        with open(os.path.join(folder, PLAN_FILE), "rb") as file:
            plan = cls(*json.load(file))
        peers = [NodeAddress(*peer) for peer in plan.peers]
        return plan._replace(own=NodeAddress(*plan.own), peers=peers)

    def key(self, node: int) -> bytes:
        """A node's key. Each differs, so that an answer meant for one opens no other."""
        return f"{self.secret} {node}".encode()
