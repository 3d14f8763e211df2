"""Sends a few attributes of every slot by column, which is quick even for a very large pool."""

import time
from collections.abc import AsyncIterable, AsyncIterator

from ....shared.classad import Attributes, ClassAd, is_true
from ....shared.classad.table import AdTable, names_read
from ....shared.protocol.client.jobs import AdGroups
from ....shared.protocol.client.pool import QuerySlots
from ..pacing import Turn, in_turns
from .job_checks import parse_expression
from .session import Session
from .visibility import AdSender

# They bound the work between two turns of the event loop, and the size of a part. A request that
# is too large for them gets whole ads.
_ADS_PER_TABLE = 200
_MAX_COLUMNS = 64
_MAX_CHARACTERS = 2**16  # of the expressions


async def send_slots(
    session: Session,
    request: QuerySlots,
    machines: AsyncIterable[tuple[Attributes, list[Attributes]]],
) -> None:
    """`machines` gives each machine's ad, and its slots."""
    text = request.constraint or "true"
    constraint = parse_expression(text, "The constraint")
    expressions = [text, *request.projection]
    is_short = sum(map(len, expressions)) + len(expressions) <= _MAX_CHARACTERS
    keys = names_read(expressions) if is_short else None
    sender, turn = AdSender(session, request, as_part=lambda whole: ({}, whole)), Turn()
    async for groups in _in_batches(machines):
        if keys is None or len(keys) > _MAX_COLUMNS:
            parents = ((ClassAd(machine), slots) for machine, slots in groups)
            table = AdTable(ClassAd(own, parent) for parent, slots in parents for own in slots)
        else:
            table = AdTable.of_groups(groups, keys - {"servertime"})
        if request.constraint:
            values = table.map(constraint.evaluate, text)
            table = table.where([is_true(value) async for value in in_turns(values)])
        count, columns, whole = table.split()
        if count:
            columns["ServerTime"] = "\n".join([str(int(time.time()))] * count)
            await session.send_part(request, (columns, []))
        async for ad in in_turns(whole):
            await sender.add(ad)
        if turn.is_over:
            await turn.give_way()
    await sender.flush()


async def _in_batches(
    machines: AsyncIterable[tuple[Attributes, list[Attributes]]],
) -> AsyncIterator[AdGroups]:
    groups: AdGroups = []
    count = 0
    async for machine, slots in machines:
        for start in range(0, len(slots), _ADS_PER_TABLE):
            groups.append((machine, some := slots[start : start + _ADS_PER_TABLE]))
            if (count := count + 1 + len(some)) >= _ADS_PER_TABLE:
                yield groups
                groups, count = [], 0
    if groups:
        yield groups
