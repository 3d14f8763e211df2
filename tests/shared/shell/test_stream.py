"""The tunnel's rules, over a link that loses, repeats and reorders."""

import random

import pytest

from kuntur.shared.protocol.tunnel import TunnelSegment
from kuntur.shared.shell import stream
from kuntur.shared.shell.stream import ReliableStream

WINDOW = 64


@pytest.fixture(autouse=True)
def small_window(monkeypatch):
    monkeypatch.setattr(stream, "WINDOW_BYTES", WINDOW)
    monkeypatch.setattr(stream, "SEGMENT_BYTES", 16)


def exchange(seed, faults):
    """The first end sends and closes, and the second sends too. Returns the bytes on the link."""
    chance = random.Random(seed)
    ends, links = [ReliableStream(1), ReliableStream(1)], [[], []]
    texts = [chance.randbytes(500), chance.randbytes(300)]
    sent, got, is_closed, carried = [0, 0], [b"", b""], False, 0
    for _ in range(100_000):
        end, step = ends[at := chance.randrange(2)], chance.random()
        segments = []
        if step < 0.2 and end.room and sent[at] < len(texts[at]):
            data = texts[at][sent[at] :][: chance.randint(1, end.room)]
            segments, sent[at] = end.send(data), sent[at] + len(data)
        elif step < 0.2 and at == 0 and sent[0] == len(texts[0]) and not is_closed:
            segments, is_closed = end.send(b""), True
        elif step < 0.4:
            got[at] += (data := end.arrived[: chance.randint(0, 20)])
            segments = end.consume(len(data))
        elif step < 0.45:
            segments = end.tick()
        elif link := links[at]:
            is_late = chance.random() < faults
            segments = end.receive(link.pop(chance.randrange(len(link)) if is_late else 0))
        for segment in segments:
            carried += len(segment.data)
            links[1 - at] += [segment] * (chance.choice([0, 2]) if chance.random() < faults else 1)
        assert len(end.arrived) <= WINDOW and sent[at] - len(got[1 - at]) <= WINDOW
        assert texts[1 - at].startswith(got[at]) and not ends[0].is_at_end
        if ends[1].is_at_end and got[0] == texts[1]:
            assert got[1] == texts[0]
            return carried
    pytest.fail("the stream is stuck")


@pytest.mark.parametrize("faults", [0.05, 0.4])
def test_every_byte_arrives_once_and_in_order(faults):
    for seed in range(30):
        assert exchange(seed, faults) >= 800


def test_a_slow_link_that_loses_nothing_carries_nothing_twice():
    assert {exchange(seed, 0) for seed in range(30)} == {800}


def test_a_peer_that_ignores_the_window_gains_nothing():
    end = ReliableStream(1)
    for offset in range(0, 10 * WINDOW, 16):
        end.receive(TunnelSegment(1, offset, bytes(16)))
    assert len(end.arrived) == WINDOW
    while end.room:
        end.send(bytes(end.room))
    answers = [end.receive(TunnelSegment(1, consumed=2**60, has_gap=True)) for _ in range(5)]
    assert end.room == 0
    assert sum(len(segment.data) for each in answers for segment in each) == WINDOW
