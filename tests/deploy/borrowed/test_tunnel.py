"""The tunnel that carries a borrowed worker's connections, and who may use it."""

import asyncio
import contextlib
import os
import random
import socket
import struct

import pytest

from kuntur.deploy.borrowed.ssh import tunnel
from kuntur.deploy.borrowed.ssh.remote import comes_from
from kuntur.deploy.borrowed.ssh.tunnel import BrokerTunnel, LeavePool, TunnelError
from kuntur.shared.brokers.credentials import HostPort


async def stream_pair():
    return [await asyncio.open_unix_connection(sock=each) for each in socket.socketpair()]


async def echo(reader, writer):
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while data := await reader.read(2**16):
            writer.write(data)


@contextlib.asynccontextmanager
async def tunnel_to(*handlers):
    """Gives a function that connects to the server of a handler, by its position."""
    servers = [await asyncio.start_server(each, "127.0.0.1", 0) for each in handlers]
    targets = [HostPort(*each.sockets[0].getsockname()) for each in servers]
    near, far = await stream_pair()
    worker, pool = BrokerTunnel(*near, print), BrokerTunnel(*far, print, targets)
    running = asyncio.gather(worker.run(), pool.run())

    async def connect(target):
        inner, outer = await stream_pair()
        worker.carry(target, *inner)
        return outer

    try:
        async with asyncio.timeout(60):
            yield connect
    finally:
        worker.close()
        await running
        for server in servers:
            server.close()


def test_interleaved_connections_keep_their_own_bytes():
    chance = random.Random(16)

    async def scenario():
        async with tunnel_to(echo) as connect:
            ends = [await connect(0) for _ in range(5)]
            sent = [b""] * len(ends)
            for _ in range(100):
                index, data = chance.randrange(5), chance.randbytes(2 ** chance.randrange(19))
                ends[index][1].write(data)
                sent[index] += data
                await asyncio.sleep(0)
            for (reader, _), data in zip(ends, sent, strict=True):
                assert await reader.readexactly(len(data)) == data

    asyncio.run(scenario())


def test_a_broker_that_stops_reading_holds_up_no_other():
    deaf = []

    async def scenario():
        async with tunnel_to(lambda *ends: deaf.append(ends), echo) as connect:
            _, blocked = await connect(0)
            blocked.write(bytes(2**24))
            await blocked.drain()
            reader, writer = await connect(1)
            writer.write(b"beat")
            assert await reader.readexactly(4) == b"beat"

    asyncio.run(scenario())


def test_a_worker_reaches_only_the_targets_and_only_so_often(monkeypatch):
    monkeypatch.setattr(tunnel, "_MAX_CONNECTIONS", 1)

    async def scenario():
        async with tunnel_to(echo) as connect:
            stray, allowed, extra = await connect(1), await connect(0), await connect(0)
            assert await stray[0].read() == await extra[0].read() == b""
            allowed[1].write(b"x")
            assert await allowed[0].readexactly(1) == b"x"

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("sent", "error"), [(b"", "no answer"), (b"You have new mail.\n", "something else writes")]
)
def test_silence_or_noise_ends_a_tunnel(monkeypatch, sent, error):
    monkeypatch.setattr(tunnel, "_PING_SECONDS", 0.01)

    async def scenario():
        near, far = await stream_pair()
        far[1].write(sent)
        with pytest.raises(TunnelError, match=error):
            await BrokerTunnel(*near, print).run()

    asyncio.run(scenario())


def test_a_note_of_a_later_release_is_passed_over():
    notes = []

    async def scenario():
        near, far = await stream_pair()
        for note in (b'{"type": "Novelty"}', b'{"type": "LeavePool"}'):
            far[1].write(struct.pack("!BII", 1, 0, len(note)) + note)
        far[1].write_eof()
        await BrokerTunnel(*near, notes.append).run()

    asyncio.run(scenario())
    assert notes == [LeavePool()]


def test_a_connection_is_told_from_those_of_other_processes():
    async def scenario():
        accepted = asyncio.Queue()
        server = await asyncio.start_server(lambda _, w: accepted.put_nowait(w), "127.0.0.1", 0)
        with socket.create_connection(server.sockets[0].getsockname()):
            connection = await accepted.get()
            assert comes_from(os.getpid(), connection)
            assert not comes_from(os.getppid(), connection)
            assert not comes_from(None, connection)
        server.close()

    asyncio.run(scenario())
