"""A private Slurm cluster, as a peer and as the source of a pool's workers. It needs root."""

import contextlib
import os
import shutil
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from jobs import describe, run_all, wait_until
from support.slurm import SlurmCluster
from systems import SLOTS, System, UnavailableError, environment, pool_of

_NODES = 2


@contextlib.contextmanager
def slurm_cluster():
    if os.geteuid() != 0 or not shutil.which("sbatch"):
        raise UnavailableError("it needs root and Slurm's programs")
    with SlurmCluster(_NODES, SLOTS // _NODES) as slurm:
        yield System("Slurm", env=environment(**slurm.env))


def borrowed_workers(slurm, folder, jobs):
    """The time begins with a pool that has no worker, so it includes the workers' start."""
    system = System("Kuntur", env=slurm.env | {"KUNTUR_HOME": str(folder / "home")})
    describe(folder, jobs=jobs)
    began = time.monotonic()
    with pool_of(system, folder, SLOTS, "--workers", 0):
        starting = time.monotonic() - began
        add = f"kuntur workers add slurm --cpus {SLOTS // _NODES} --max {_NODES}"
        seconds = system.timed(add, folder) + run_all(system, folder, jobs)
    wait_until(slurm, lambda: not slurm.shell("squeue --noheader", folder), "idle nodes")
    return {"rate": jobs / seconds, "seconds": {"`kuntur up`": starting, "The rest": seconds}}
