"""Takes one attempt's Chirp requests in turn, and bounds the rate of those for the schedd."""

import asyncio
import errno
import time
from dataclasses import dataclass
from functools import cache
from zlib import crc32

from ....shared.errors import SHORTAGES
from ....shared.protocol.transfer import ChirpFile, ChirpJob, ChirpReply, TransferReply, TryAgain
from ....shared.transfer.errors import TransferError
from ..links import ScheddLink
from .files import ChirpFiles

JOB_RATE, OWNER_RATE = 50, 200  # requests a second
_BURST_SECONDS = 2


@dataclass
class RateLimit:
    """Spaces requests out to `rate` a second, after a burst."""

    rate: float
    _busy_until: float = 0.0

    def delay(self, now: float) -> float:
        """Count a request, and say how long it must wait."""
        self._busy_until = max(self._busy_until, now) + 1 / self.rate
        return max(0.0, self._busy_until - now - _BURST_SECONDS)


@cache
def _limit_of(owner: str) -> RateLimit:
    return RateLimit(OWNER_RATE)


class ChirpServer:
    """Serves one attempt. It keeps its last reply, in case that is lost and asked for again."""

    def __init__(self, schedd: ScheddLink, owner: str, files: ChirpFiles) -> None:
        self._schedd = schedd
        self._files = files
        self._limits = RateLimit(JOB_RATE), _limit_of(owner)
        self._turn = asyncio.Lock()
        self._last: tuple[int, ChirpReply] | None = None

    async def serve(self, request: ChirpJob | ChirpFile) -> TransferReply:
        async with self._turn:
            if self._last and self._last[0] == request.id:
                return self._last[1]
            if isinstance(request, ChirpFile):
                reply = await self._use_file(request)
            else:
                for limit in self._limits:
                    await asyncio.sleep(limit.delay(time.monotonic()))
                reply = await self._schedd.ask_chirp(request)
            self._last = (request.id, reply) if reply and not reply.data else None
            return reply or TryAgain()

    async def _use_file(self, request: ChirpFile) -> ChirpReply | None:
        """None if the request must be made again."""
        if crc32(request.data) != request.crc:
            return None
        try:
            reply = await self._files.serve(request)
        except OSError as error:
            number, reason = error.errno or errno.EIO, error.strerror or str(error)
        except TransferError as error:
            number, reason = error.number, str(error)
        except ValueError:  # no file can have that name
            number, reason = errno.EINVAL, "Invalid file name"
        else:
            reply.crc = crc32(reply.data)
            return reply
        return None if number in SHORTAGES else ChirpReply(number, f"{request.path}: {reason}")
