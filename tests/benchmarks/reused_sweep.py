"""Time a sweep whose results are all reused: python tests/benchmarks/reused_sweep.py [JOBS...]

Each job has a script, a shared input of 1 MiB and a small input of its own, and returns its stdout.
The time is from condor_submit's start to the last job's end, with every output in place.

To spare the first sweep's time, one job really runs, and this script saves a like result for each
of the others. With --run they all run first.
"""

import os
import sys
import tempfile
import time
from getpass import getuser
from pathlib import Path
from zlib import crc32

from blake3 import blake3

from kuntur.scheduler.shadow.reuse import keys
from kuntur.scheduler.spooled.results import ResultStores, SavedFile, SavedResult
from kuntur.shared.classad import ClassAd
from kuntur.shared.job.ids import JobId

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.pool import Pool
from support.waiting import wait_until

SWEEP = """executable = job
arguments = $(Process)
transfer_input_files = shared, in/$(Process)
output = {outputs}/$(Process)
reuse_results = true
queue {jobs}
"""
FIRST_FREE_ATTEMPT = 10**12


def make_inputs(folder, jobs):
    (folder / "in").mkdir(parents=True)
    (folder / "job").write_text("#!/bin/sh\ncat $1\n")
    (folder / "job").chmod(0o755)
    (folder / "shared").write_bytes(os.urandom(2**20))
    for number in range(jobs):
        (folder / "in" / str(number)).write_text(f"sample {number}\n")


def run(pool, folder, outputs, jobs):
    (folder / outputs).mkdir()
    cluster = pool.submit(SWEEP.format(outputs=outputs, jobs=jobs), folder)
    wait_until((folder / outputs / str(jobs - 1)).exists, "the last output", timeout=7200)
    queued = ["condor_q", cluster, "-limit", 1, "-af", "ProcId"]
    wait_until(lambda: not pool.run(*queued).stdout, "the jobs' end", timeout=7200)
    return cluster


def fill_store(pool, folder, jobs):
    cluster = run(pool, folder, "first", 1)
    lines = pool.run("condor_history", cluster, "-long").stdout.strip().splitlines()
    job = ClassAd(dict(line.split(" = ", 1) for line in lines))

    def entry(path):
        return path.stat().st_mode & 0o777, blake3(path.read_bytes()).hexdigest(), ""

    common = {name: entry(folder / name) for name in ("job", "shared")}

    def fill(store):
        for number in range(1, jobs):
            job.set("Args", str(number))
            path = folder / "in" / str(number)
            key, data = keys.key_of(job, common | {path.name: entry(path)}, []), path.read_bytes()
            files = [SavedFile("", len(data), 0o644, "stdout", crc32(data), 0, 0)]
            attempt = FIRST_FREE_ATTEMPT * cluster + number
            result = SavedResult(attempt, key, JobId(cluster, 0), 0o22, {}, [], files, data)
            store.put(result, 0, 2**40)
            store.confirm(attempt)

    ResultStores(pool.home / "spool" / "results").use_once(getuser(), fill)


def main(sizes, runs_all):
    print("| Jobs | Seconds | Jobs a second |")
    with tempfile.TemporaryDirectory() as scratch, Pool(Path(scratch, "pool")) as pool:
        for jobs in sizes:
            make_inputs(folder := Path(scratch, str(jobs)), jobs)
            run(pool, folder, "first", jobs) if runs_all else fill_store(pool, folder, jobs)
            began = time.monotonic()
            cluster = run(pool, folder, "again", jobs)
            seconds = time.monotonic() - began
            reused = pool.run("condor_history", cluster, "-af", "ResultReused").stdout
            assert reused.count("true") == jobs
            for number in range(jobs):
                assert (folder / "again" / str(number)).read_text() == f"sample {number}\n"
            print(f"| {jobs:,} | {seconds:.1f} | {jobs / seconds:,.0f} |", flush=True)


if __name__ == "__main__":
    numbers = [int(word) for word in sys.argv[1:] if word != "--run"]
    main(numbers or [10_000, 100_000], "--run" in sys.argv)
