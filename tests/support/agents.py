"""Running a test's coroutine with real agents."""

import asyncio
import functools
import os
import pwd

import psutil

from kuntur.shared.agent.paths import AgentPaths
from kuntur.shared.ipc import sockets

ME = pwd.getpwuid(os.geteuid()).pw_name


def in_event_loop(test):
    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


def agent_process(folder, user=ME):
    with sockets.connect(AgentPaths(folder, user).socket) as connection:
        return psutil.Process(sockets.peer_pid(connection))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
