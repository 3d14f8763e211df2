"""A startd that takes over a finished job sends only what the shadow lacks."""

import random

from support.transfers import with_rig, write_files

from kuntur.shared.protocol.reports import Exit
from kuntur.shared.transfer.limits import CHUNK_BYTES

LARGE = random.Random(3).randbytes(2 * CHUNK_BYTES + 1)


@with_rig
async def test_chunks_that_have_landed_are_not_written_again(rig):
    run = rig.job()
    write_files(run.scratch, {"whole": LARGE, "begun": LARGE + b"more"})
    await run.staging.stage_out(Exit(0))
    whole, begun = sorted(rig.iwd.iterdir(), key=lambda path: path.stat().st_size)
    begun.write_bytes(LARGE[:CHUNK_BYTES])
    written = whole.stat().st_mtime_ns
    run.staging = run.staging_on("m1", run.staging.state)
    await rig.stop_shadow()
    await rig.start_shadow()
    assert await run.finish() is None
    assert (rig.iwd / "begun").read_bytes() == LARGE + b"more"
    assert (rig.iwd / "whole").stat().st_mtime_ns == written
