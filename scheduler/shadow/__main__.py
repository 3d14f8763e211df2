"""`python -m kuntur.scheduler.shadow CREDENTIALS_FILE`"""

from ...shared.agent.client import Agents
from ...shared.brokers.keys import QueueKeys
from ...shared.brokers.redis_link import connect_redis
from ...shared.config.settings import pool
from ...shared.config.settings import transfer as settings
from ...shared.daemon.runtime import Daemon, end_tasks, run_daemon
from ...shared.protocol import tunnel
from ...shared.protocol.shadow import SOCKET_NAME
from ...shared.transfer.chunks import reuse_buffers
from ..flock import read_admissions
from ..spool import checkpoints_folder
from ..spooled.results import ResultStores
from ..spooled.users import SpoolArea
from .checkpoints import CheckpointSpool
from .daemon import ShadowDaemon
from .event_logs.writer import write_event_logs


async def main(daemon: Daemon) -> None:
    reuse_buffers()
    config, credentials = daemon.config, daemon.credentials
    agents = Agents(config[pool.RUN] / "agents" / "shadow")
    spool = CheckpointSpool(checkpoints_folder(config))
    spool.configure(config)
    spooled = SpoolArea.configured(config)
    results = ResultStores.configured(config)
    shadow = ShadowDaemon(
        credentials,
        agents,
        socket=config[pool.RUN] / SOCKET_NAME,
        journals=config[pool.SPOOL] / "landing",
        returned=config[pool.SPOOL] / "returned",
        spool=spool,
        spooled=spooled,
        results=results,
        buffer_mb=config[settings.MAX_TRANSFER_BUFFER_MB],
        spawn=daemon.spawn,
    )
    daemon.on_reconfig(spool.configure)
    daemon.on_reconfig(spooled.configure)
    daemon.on_reconfig(results.configure)
    daemon.on_reconfig(shadow.requests.configure)
    redis = connect_redis(credentials.queue, credentials.authority)

    async def write_logs() -> None:
        # The schedd first gives Redis back any events that it has lost, which logs may have.
        await shadow.schedd.has_connected.wait()
        keys, schedd = QueueKeys(credentials.name), shadow.schedd
        await write_event_logs(
            redis, keys, agents, spooled, schedd.logged, schedd.stuck, lambda: daemon.final
        )

    config[pool.RUN].mkdir(0o700, parents=True, exist_ok=True)  # it may start before the schedd
    tunnels = await shadow.tunnels.listen(config[pool.RUN] / tunnel.SOCKET_NAME)
    logs = daemon.spawn(write_logs())
    try:
        await shadow.open()
        shadow.pools.admit(read_admissions(daemon.config))
        daemon.on_reconfig(lambda new: shadow.pools.admit(read_admissions(new)))
        await daemon.serve()
    finally:
        tunnels.close()
        await end_tasks([logs])
        await shadow.close()
        await (agents.shutdown() if daemon.final else agents.close())
        await redis.aclose()


if __name__ == "__main__":
    run_daemon("shadow", main)
