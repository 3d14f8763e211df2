"""`node FOLDER` is a node's main process; `rsh FOLDER HOST [-l LOGIN] WORD...` calls a node."""

import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from . import command, shell
from .plan import Plan
from .systems import SYSTEMS, LaunchError, System

_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def run_node(folder: str) -> int:
    plan = Plan.read(folder)
    # A short name without blanks: PVM puts sockets there, and both systems split what they get.
    alias = Path(f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_RDONLY)}")
    system = SYSTEMS[plan.system](plan, alias)
    system.prepare()
    server = shell.Server(plan)
    if plan.node == 0:
        return _lead(plan, system, alias)
    if not server.is_led.wait(shell.MEETING_SECONDS):
        raise LaunchError(f"node 0 did not call {plan.own.address}:{plan.own.port}")
    server.is_over.wait()
    return 0


def run_rsh(folder: str, host: str, *words: str) -> int:
    if words[0] == "-l":
        host, words = words[1], words[2:]
    node = int(host.removeprefix("node"))
    return shell.run_on(Plan.read(folder), node, os.fsencode(" ".join(words)))


def _lead(plan: Plan, system: System, folder: Path) -> int:
    rsh = folder / "agent"
    rsh.write_text(f'#!/bin/sh\nexec {shlex.join(command("rsh", str(folder)))} "$@"\n')
    rsh.chmod(0o700)
    deadline = time.monotonic() + shell.MEETING_SECONDS
    with ExitStack() as stack:
        for node, peer in list(enumerate(plan.peers))[1:]:
            try:
                stack.enter_context(shell.lifeline(plan, node, deadline))
            except shell.FAILURES as error:
                raise LaunchError(f"node {node} at {peer.address}:{peer.port}: {error}") from None
        program = subprocess.Popen(system.lead(rsh))
        for number in _PASSED_ON:
            signal.signal(number, lambda received, _: program.send_signal(received))
        return program.wait()


def _exit_like(status: int) -> None:
    if status < 0:
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status)


if __name__ == "__main__":
    try:
        _exit_like((run_node if sys.argv[1] == "node" else run_rsh)(*sys.argv[2:]))
    except (LaunchError, *shell.FAILURES) as error:
        sys.exit(f"kuntur: cannot launch the program: {error or 'a node has hung up'}")
