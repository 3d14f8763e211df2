"""Large input files: how fast one travels, in how much memory, and how often it is sent."""

import os
import re
import secrets

from jobs import describe, run_all
from processes import BROKERS, census, peak_rss_bytes, reset_peaks
from systems import MEGABYTE

_BLOCK_BYTES = 2**20
_MARK_BYTES = 32


def one_input(system, folder, size):
    reset_peaks(system)
    seconds = _send(system, folder, size, jobs=1)
    peaks = {part: peak / MEGABYTE for part, peak in peak_rss_bytes(system).items()}
    largest = max(peak for part, peak in peaks.items() if part not in BROKERS)
    return {"seconds": seconds, "largest": largest, "peaks": peaks}


def shared_input(system, folder, size, jobs):
    """The kernel counts what reaches the pool's one machine, so Kuntur's word is not taken."""
    before = _bytes_received(system, folder)
    _send(system, folder, size, jobs)
    copies = (_bytes_received(system, folder) - before) / size
    system.check(copies >= 1, "the input did not pass through the connections that were counted")
    return {"copies": copies}


def _send(system, folder, size, jobs):
    """Each job prints the end of its copy. The bytes are new each time, so no cache has them."""
    mark = secrets.token_bytes(_MARK_BYTES)
    with open(folder / "input", "wb") as file:
        while missing := size - _MARK_BYTES - file.tell():
            file.write(secrets.token_bytes(min(missing, _BLOCK_BYTES)))
        file.write(mark)
        file.flush()
        os.fsync(file.fileno())
    describe(
        folder,
        "/usr/bin/tail",
        jobs,
        arguments=f"--bytes=+{size - _MARK_BYTES + 1} input",
        should_transfer_files="YES",
        transfer_input_files="input",
        output="end.$(Process)",
    )
    seconds = run_all(system, folder, jobs)
    ends = {(folder / f"end.{number}").read_bytes() for number in range(jobs)}
    system.check(ends == {mark}, "a job's copy of the input is wrong")
    return seconds


def _bytes_received(system, folder):
    """Over the startd's TCP connections, which last as long as it does."""
    pids = [process.pid for process, part in census(system).items() if part == "startd"]
    connections = system.shell("ss --tcp --numeric --info --processes --oneline", folder)
    own = [line for line in connections.splitlines() if any(f"pid={p}," in line for p in pids)]
    return sum(map(int, re.findall(r"bytes_received:(\d+)", "\n".join(own))))
