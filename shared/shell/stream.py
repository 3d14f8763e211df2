"""The rules that make a two-way stream of bytes out of messages that get lost, repeated or delayed.

They do no I/O and read no clock. Each end sends a segment at every tick, even an empty one, so a
loss shows as a gap. Only a reported gap makes an end repeat itself: a slow link gets no extra load.
"""

from ..protocol.tunnel import TunnelSegment

WINDOW_BYTES = 2**20  # the most that one end holds of each direction
SEGMENT_BYTES = 2**17


class ReliableStream:
    """One end of a tunnel. Its methods return the segments to send to the other."""

    def __init__(self, tunnel: int) -> None:
        self.arrived = bytearray()  # in order, and not yet consumed
        self._tunnel = tunnel
        self._unconfirmed = bytearray()  # the last that was sent
        self._sent = 0
        self._is_closed = False
        self._peer_consumed = 0
        self._peer_is_closed = False
        self._consumed = 0
        self._reported = 0  # what the other end was last told of `_consumed`
        self._has_reported_gap = False  # since the last tick
        self._has_repeated = False

    @property
    def room(self) -> int:
        """How many bytes `send` takes now."""
        return min(SEGMENT_BYTES, WINDOW_BYTES - (self._sent - self._peer_consumed))

    @property
    def is_at_end(self) -> bool:
        """Whether the other end has finished, and all its bytes have been consumed."""
        return self._peer_is_closed and not self.arrived

    def send(self, data: bytes) -> list[TunnelSegment]:
        """No bytes mean that there will be no more."""
        self._unconfirmed += data
        self._sent += len(data)
        self._is_closed = not data
        return [self._segment(self._sent - len(data), data)]

    def consume(self, count: int) -> list[TunnelSegment]:
        """Drop the first bytes of `arrived`. A keystroke is not worth a message of its own."""
        del self.arrived[:count]
        self._consumed += count
        return [self._status()] if self._consumed - self._reported >= WINDOW_BYTES // 4 else []

    def tick(self) -> list[TunnelSegment]:
        self._has_reported_gap = self._has_repeated = False
        return [self._status()]

    def receive(self, segment: TunnelSegment) -> list[TunnelSegment]:
        """Whatever a segment claims, an end holds at most a window, and repeats one each tick."""
        unconfirmed = max(0, self._sent - segment.received)
        del self._unconfirmed[: max(0, len(self._unconfirmed) - unconfirmed)]
        confirmed = self._sent - len(self._unconfirmed)
        self._peer_consumed = max(self._peer_consumed, min(segment.consumed, confirmed))
        answers = self._take(segment)
        if segment.has_gap and not self._has_repeated:
            self._has_repeated = True
            for start in range(0, len(self._unconfirmed), SEGMENT_BYTES):
                data = bytes(self._unconfirmed[start : start + SEGMENT_BYTES])
                answers.append(self._segment(confirmed + start, data))
        return answers

    @property
    def _received(self) -> int:
        return self._consumed + len(self.arrived)

    def _take(self, segment: TunnelSegment) -> list[TunnelSegment]:
        if segment.offset <= self._received:
            new = segment.data[self._received - segment.offset :]
            if len(self.arrived) + len(new) <= WINDOW_BYTES:
                self.arrived += new
                self._peer_is_closed |= segment.is_last
        elif not self._has_reported_gap:
            self._has_reported_gap = True
            return [self._segment(self._sent, b"", has_gap=True)]
        return []

    def _status(self) -> TunnelSegment:
        return self._segment(self._sent, b"")

    def _segment(self, offset: int, data: bytes, *, has_gap: bool = False) -> TunnelSegment:
        self._reported = self._consumed
        is_last = self._is_closed and offset + len(data) == self._sent
        return TunnelSegment(
            self._tunnel, offset, data, is_last, self._received, self._consumed, has_gap
        )
