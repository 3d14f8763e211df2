"""`node FOLDER` is a node's main process; `rsh FOLDER HOST [-l LOGIN] WORD...` calls a node.

`rename NODE COMMAND` runs a command under a host name of its own.
"""

import ctypes
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from . import command, rsh
from .plan import NodePlan
from .systems import NODE_PREFIX, SHARING_NODES, SYSTEMS, LaunchError, ParallelSystem

_NEW_USER_AND_UTS = 0x10000000 | 0x04000000
_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_node(folder: str) -> int:
    plan = NodePlan.read(folder)
    # A short name without blanks: PVM puts sockets there, and both systems split what they get.
    alias = Path(f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}")
    system = SYSTEMS[plan.system](plan, alias)
    system.prepare()
    server = rsh.RshServer(plan)
    if plan.node == 0:
        return _run_leader(plan, system, alias)
    if not server.is_connected.wait(rsh.CONNECT_SECONDS):
        raise LaunchError(f"node 0 did not call {plan.own.address}:{plan.own.port}")
    server.is_over.wait()
    return 0


def run_rsh(folder: str, host: str, *words: str) -> int:
    if words[0] == "-l":
        host, words = words[1], words[2:]
    node, line = host.removeprefix(NODE_PREFIX), " ".join(words)
    if node in os.environ.get(SHARING_NODES, "").split():
        line = f'exec /bin/sh "$KUNTUR_RENAME_SCRIPT" {shlex.quote(line)}'
    return rsh.run_on(NodePlan.read(folder), int(node), os.fsencode(line))


def run_renamed(node: str, line: str) -> int:
    uid, gid = os.getuid(), os.getgid()
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    try:
        if ctypes.CDLL(None, use_errno=True).unshare(_NEW_USER_AND_UTS):
            raise OSError(os.strerror(ctypes.get_errno()))
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
        socket.sethostname(f"{socket.gethostname().partition('.')[0][:50]}-node{node}")
    except OSError as error:
        raise LaunchError(
            f"Open MPI 5 needs a user namespace for a second node on one host ({error}). "
            "Ask for one node on each host, with more request_cpus."
        ) from None
    os.execv("/bin/sh", ["/bin/sh", "-c", line])


def _run_leader(plan: NodePlan, system: ParallelSystem, folder: Path) -> int:
    script = folder / "agent"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command("rsh", str(folder)))} "$@"\n')
    script.chmod(0o700)
    deadline = time.monotonic() + rsh.CONNECT_SECONDS
    with ExitStack() as stack:
        for node, peer in list(enumerate(plan.peers))[1:]:
            try:
                stack.enter_context(rsh.open_keepalive(plan, node, deadline))
            except rsh.FAILURES as error:
                raise LaunchError(f"node {node} at {peer.address}:{peer.port}: {error}") from None
        program = subprocess.Popen(system.leader_command(script))
        for number in _PASSED_ON:
            signal.signal(number, lambda received, _: program.send_signal(received))
        return program.wait()


def _exit_like(status: int) -> None:
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


_ACTIONS: dict[str, Callable[..., int]] = {"node": run_node, "rsh": run_rsh, "rename": run_renamed}

if __name__ == "__main__":
    try:
        _exit_like(_ACTIONS[sys.argv[1]](*sys.argv[2:]))
    except (LaunchError, *rsh.FAILURES) as error:
        sys.exit(f"kuntur: cannot launch the program: {error or 'a node has hung up'}")
