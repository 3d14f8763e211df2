import os
import random
import socket
import threading
from queue import SimpleQueue

import pytest

from kuntur.shared.ipc.channels import Multiplexer


@pytest.fixture
def ends():
    """The client's multiplexer, the sockets that the server has connected, and the wire to it."""
    accepted = SimpleQueue()

    def connect(problem):
        if problem:
            raise OSError(problem)
        own, carried = socket.socketpair()
        accepted.put(own)
        return carried

    files = [
        os.fdopen(end, mode, 0)
        for _ in "ab"
        for end, mode in zip(os.pipe(), ("rb", "wb"), strict=True)
    ]
    client, server = Multiplexer(files[0], files[3]), Multiplexer(files[2], files[1])
    threads = [threading.Thread(target=run) for run in (client.run, lambda: server.run(connect))]
    for thread in threads:
        thread.start()
    yield client, accepted, files[1]
    for file in files[1::2]:
        file.close()
    for thread, file in zip(threads, files[::2], strict=True):
        thread.join()
        file.close()


def opened(client, problem=""):
    own, carried = socket.socketpair()
    return own, client.open(problem, carried)


def read_all(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


def send_all(connection, data):
    def send():
        with connection:
            connection.sendall(data)

    threading.Thread(target=send, daemon=True).start()


def test_a_channel_that_is_not_read_holds_up_no_other_and_loses_nothing(ends):
    client, accepted, _ = ends
    chance, pending = random.Random(1), []
    for size in (20 * 2**20, 0, 1, 2**16, 5 * 2**20 + 3):
        pair = [opened(client)[0], accepted.get()]
        chance.shuffle(pair)
        send_all(pair[0], data := chance.randbytes(size))
        pending.append((pair[1], data))
    for connection, data in reversed(pending):
        assert read_all(connection) == data


def test_a_failure_to_connect_ends_the_channel_with_its_reason(ends):
    connection, channel = opened(ends[0], "no pool")
    assert (read_all(connection), channel.problem) == (b"", "no pool")


@pytest.mark.parametrize("noise", [b"You have mail\n", b"\xc1", b"\x93\x01\xa1x\x01"])
def test_noise_on_the_wire_ends_every_channel(ends, noise):
    client, accepted, wire = ends
    connection, _ = opened(client)
    with accepted.get():
        wire.write(noise)
        assert read_all(connection) == b"" and client.has_ended
    assert read_all(opened(client)[0]) == b""
