"""No-op jobs through Kuntur inside Slurm, beside a Slurm job array. It needs root.

Both get a private cluster of two nodes with four cores each. Kuntur's time begins with a running
pool that has no worker, so it includes the allocations, the workers' start and the event log.
"""

import argparse
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from jobs import describe, run_all, wait_until
from support.slurm import SlurmCluster
from systems import SLOTS, System, environment, pool_of, scratch_folder

_NODES = 2


def through_kuntur(slurm, jobs):
    """The seconds for the pool's own start, and for the jobs."""
    with scratch_folder() as folder:
        system = System("Kuntur", env=environment(KUNTUR_HOME=str(folder / "home"), **slurm.env))
        describe(folder, jobs=jobs)
        began = time.monotonic()
        with pool_of(system, folder, SLOTS, "--workers", 0):
            up = time.monotonic() - began
            add = f"kuntur workers add slurm --cpus {SLOTS // _NODES} --max {_NODES}"
            return up, system.timed(add, folder) + run_all(system, folder, jobs)


def as_array(slurm, jobs):
    system, began = System("Slurm"), time.monotonic()
    array = f"--array=1-{jobs}", "--job-name=array", "--output=/dev/null"
    slurm.run("sbatch", *array, "--wrap=/bin/true")
    wait_until(system, lambda: not slurm.jobs(), "the array")
    seconds = time.monotonic() - began
    ended = slurm.run("squeue", "-h", "-r", "--name=array", "--states=all", "-o", "%T").split()
    system.check(set(ended) == {"COMPLETED"}, "a job of the array failed")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--array", type=int, help="a smaller number of jobs for the array")
    asked = parser.parse_args()
    size = asked.array or asked.jobs
    with SlurmCluster(_NODES, SLOTS // _NODES) as slurm:
        up, seconds = through_kuntur(slurm, asked.jobs)
        slurm.cancel_all()
        array_rate = size / as_array(slurm, size)
    print(f"A job array of {size}: {array_rate:.1f} jobs a second")
    for what, total in (("in a running pool", seconds), ("with `kuntur up`", up + seconds)):
        rate = asked.jobs / total
        print(f"Kuntur, {what}: {total:.1f} s, {rate:.0f} a second, {rate / array_rate:.1f} times")


if __name__ == "__main__":
    main()
