import asyncio

import pytest
from support.waiting import eventually

from kuntur.scheduler.schedd import remote
from kuntur.scheduler.schedd.remote import (
    MAX_CALLS_PER_USER,
    PIECE_BYTES,
    WINDOW_BYTES,
    RemoteCaller,
    RemoteError,
    RemoteResponder,
    resolve,
)
from kuntur.shared.ipc.packing import pack
from kuntur.shared.protocol.remote import RelayRequest


class Ends:
    """An asker and an answerer whose answer never ends, and what has passed between them."""

    def __init__(self, loses=lambda piece: False):
        self.sent = self.open = 0
        self._loses = loses
        self._soon = asyncio.get_running_loop().call_soon
        self.answerer = RemoteResponder(self._to_asker, self._answer)
        self.asker = RemoteCaller(
            lambda _, message: self._soon(self.answerer.receive, "a", message)
        )

    def ask(self, take_part, user="ann"):
        return asyncio.create_task(self.asker.ask("b", user, "request", take_part, 30))

    def _to_asker(self, _, piece):
        self.sent += len(piece.data)
        if not self._loses(piece):
            self._soon(self.asker.receive, "b", piece)

    async def _answer(self, _user, _request, reply):
        self.open += 1
        try:
            while True:
                reply.write(pack(["part", bytes(100_000)]))
                await reply.drain()
        finally:
            self.open -= 1


async def never(_):
    await asyncio.Event().wait()


def test_a_reader_that_waits_holds_the_answer_back_and_one_that_leaves_ends_it():
    async def scenario():
        ends = Ends()
        asking = ends.ask(never)
        await eventually(lambda: ends.sent >= 2 * WINDOW_BYTES)
        for _ in range(100):
            await asyncio.sleep(0)
        assert ends.sent == 2 * WINDOW_BYTES  # one in the reader's hands, and one on its way
        asking.cancel()
        await eventually(lambda: not ends.open)

    asyncio.run(scenario())


def test_a_lost_piece_is_an_error_and_not_a_shorter_answer():
    async def scenario():
        ends = Ends(loses=lambda piece: PIECE_BYTES < piece.offset < 2 * PIECE_BYTES)
        with pytest.raises(RemoteError, match="was lost"):
            await ends.ask(lambda _: asyncio.sleep(0))

    asyncio.run(scenario())


def test_one_user_cannot_use_up_a_hosts_requests():
    async def scenario():
        ends = Ends()
        waiting = [ends.ask(never) for _ in range(MAX_CALLS_PER_USER)]
        with pytest.raises(RemoteError, match="Too many"):
            await ends.ask(never)
        waiting.append(ends.ask(never, user="bob"))
        await eventually(lambda: ends.open == len(waiting))

    asyncio.run(scenario())


def test_an_answer_for_a_dead_asker_is_given_up(monkeypatch):
    monkeypatch.setattr(remote, "_ABANDONED_SECONDS", 0)

    async def scenario():
        ends = Ends(loses=lambda piece: True)
        ends.answerer.receive("a", RelayRequest(1, "ann", b""))
        await eventually(lambda: ends.sent and not ends.open)
        assert ends.sent == WINDOW_BYTES

    asyncio.run(scenario())


def test_a_short_name_must_name_one_schedd():
    names = ["a.physics.example", "a.chemistry.example", "b.physics.example", "b", "c.example"]
    assert [resolve(typed, names) for typed in ("B", "c", "A.Physics.Example")] == [
        "b",
        "c.example",
        "a.physics.example",
    ]
    with pytest.raises(RemoteError, match=r"could be a\.chemistry\.example or a\.physics"):
        resolve("a", names)
