"""The stand-in for rsh, between a server and callers in this process."""

import socket
import time
from multiprocessing import AuthenticationError

import pytest

from kuntur.worker.universes.launcher import rsh
from kuntur.worker.universes.launcher.plan import NodeAddress, NodePlan


@pytest.fixture
def node():
    with socket.create_server(("127.0.0.1", 0)) as free:
        peer = NodeAddress(*free.getsockname(), 1)
    plan = NodePlan("mpi", "mpirun", [], 1, 1, "secret", peer, [peer, peer])
    return plan, rsh.RshServer(plan)


def test_a_command_gives_its_output_and_status(node, capfd):
    assert rsh.run_on(node[0], 1, b"echo here; exit 3") == 3
    assert capfd.readouterr().out == "here\n"


def test_a_node_serves_only_its_own_attempt_and_number(node, tmp_path):
    plan, _ = node
    command = f"touch {tmp_path}/ran".encode()
    for caller, number in ((plan._replace(secret="other"), 1), (plan, 0)):
        with pytest.raises(AuthenticationError):
            rsh.run_on(caller, number, command)
    assert not (tmp_path / "ran").exists()


def test_a_node_is_done_when_its_lifeline_closes(node):
    plan, server = node
    with rsh.open_keepalive(plan, 1, time.monotonic()):
        assert server.is_connected.wait(30)
        assert not server.is_over.is_set()
    assert server.is_over.wait(30)
