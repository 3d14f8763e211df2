"""The network between one worker and the brokers: a loopback relay that can be cut or watched."""

import asyncio
import contextlib
import threading
from collections import Counter
from functools import partial

UP, DOWN = "up", "down"  # from the worker, and to it


class Relay:
    def __init__(self):
        self.sightings = Counter()  # by (direction, marker)
        self._markers = {}  # each with an event if its direction is to stall on seeing it
        self._writers = {}  # each with its connection's protocol
        self._refused = ()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def forward_to(self, protocol, port):
        """The port to use instead."""
        listening = asyncio.start_server(partial(self._serve, protocol, port), "127.0.0.1", 0)
        server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        return server.sockets[0].getsockname()[1]

    def stall(self):
        """As when a cable is pulled: nothing passes, and neither end is told."""
        self._loop.call_soon_threadsafe(self._flowing.clear)

    def sever(self, *protocols):
        """As when a firewall resets every such connection."""
        self._refused = protocols
        self._loop.call_soon_threadsafe(self._sever)

    def heal(self):
        self._refused = ()
        self._loop.call_soon_threadsafe(self._flowing.set)

    def count(self, direction, marker):
        self._markers[direction, marker] = None

    def stall_at(self, direction, marker):
        """An event that is set once the marker has come, and is being held back."""
        seen = self._markers[direction, marker] = threading.Event()
        return seen

    def forget_markers(self):
        self._markers = {}

    def _sever(self):
        for writer, protocol in self._writers.items():
            if protocol in self._refused:
                writer.transport.abort()

    async def _serve(self, protocol, port, reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            await self._flowing.wait()
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
            with contextlib.closing(far_writer):
                if protocol not in self._refused:
                    self._writers |= {writer: protocol, far_writer: protocol}
                    await asyncio.gather(
                        self._carry(UP, reader, far_writer), self._carry(DOWN, far_reader, writer)
                    )

    async def _carry(self, direction, reader, writer):
        tail = b""
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(2**18):
                self._look(direction, tail, data)
                tail = (tail + data)[-64:]
                await self._flowing.wait()
                writer.write(data)
                await writer.drain()
            await self._flowing.wait()
        del self._writers[writer]

    def _look(self, direction, tail, data):
        for (wanted, marker), seen in list(self._markers.items()):
            if wanted == direction and marker in tail[1 - len(marker) :] + data:
                self.sightings[direction, marker] += 1
                if seen and not seen.is_set():
                    self._flowing.clear()
                    seen.set()
