"""The machine's end of `condor_ssh_to_job`: a server in the job, and a tunnel to the shadow."""

from collections import Counter
from functools import partial

import structlog

from ...shared.attempt.runner import job_id_text
from ...shared.config import Config
from ...shared.config.settings import shell as settings
from ...shared.daemon.faults import report_fault
from ...shared.protocol.tunnel import CloseTunnel, OpenTunnel, TunnelMessage, TunnelSegment
from ...shared.shell.launch import Connection, ShellError, start_server
from ...shared.shell.tunnel import Tunnel
from .attempts import AttemptTable

_MAX_SESSIONS = 16  # of one attempt

log = structlog.get_logger()


class ShellSessions:
    """The open sessions. A schedd reaches only its own attempts, and says who may enter them."""

    def __init__(self, attempts: AttemptTable, config: Config) -> None:
        self._attempts = attempts
        self._link = attempts.services.shadows
        self._link.on_tunnel_message = self._receive
        self._tunnels: dict[tuple[str, int], Tunnel] = {}
        self._counts: Counter[tuple[str, int]] = Counter()  # by schedd and attempt
        self.configure(config)

    def configure(self, config: Config) -> None:
        self._is_enabled = config[settings.STARTER_ENABLE_SSH_TO_JOB]
        self._idle_seconds = config[settings.INTERACTIVE_IDLE_LIMIT]

    def open(self, schedd: str, order: OpenTunnel) -> None:
        if (schedd, order.tunnel) not in self._tunnels:
            tunnel = Tunnel(order.tunnel, partial(self._link.send, schedd))
            self._tunnels[schedd, order.tunnel] = tunnel
            self._attempts.services.spawn(self._serve(schedd, order, tunnel))

    def _receive(self, schedd: str, message: TunnelMessage) -> None:
        if tunnel := self._tunnels.get((schedd, message.tunnel)):
            tunnel.receive(message)
        elif isinstance(message, TunnelSegment):
            self._link.send(schedd, CloseTunnel(message.tunnel))

    async def _serve(self, schedd: str, order: OpenTunnel, tunnel: Tunnel) -> None:
        """This is a session's fault boundary."""
        self._counts[schedd, order.attempt] += 1
        try:
            await self._link.open()
            await tunnel.carry(await self._start_server(schedd, order.attempt))
        except Exception as error:
            reason = str(error) if isinstance(error, ShellError) else report_fault(error)
            self._link.send(schedd, CloseTunnel(order.tunnel, reason))
        finally:
            del self._tunnels[schedd, order.tunnel]
            self._counts -= Counter([(schedd, order.attempt)])

    async def _start_server(self, schedd: str, attempt: int) -> Connection:
        if not self._is_enabled:
            raise ShellError("its machine allows none (ENABLE_SSH_TO_JOB)")
        if not (starter := self._attempts.get(schedd, attempt)):
            raise ShellError("the job is not running")
        if self._counts[schedd, attempt] > _MAX_SESSIONS:
            raise ShellError(f"it has {_MAX_SESSIONS} sessions already")
        cgroups = partial(starter.confinement.entering, self._counts[schedd, attempt])
        server = await start_server(starter.agent, starter.key, cgroups, self._idle_seconds)
        log.info("shell_opened", job=job_id_text(starter.job), schedd=schedd, attempt=attempt)
        return server
