"""The jobs that the suite submits, and what it was told about each submission."""

import fcntl
import itertools
import random
import shutil
import subprocess
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .testbed import BROKEN_WORKER, machine

# With their shares of the jobs: in the last report, in one message, and in several chunks.
_INPUTS = {"tiny": (300, 90), "small": (50_000, 9), "chunked": (2_500_000, 1)}


class Plan(NamedTuple):
    """One job."""

    input: str = "tiny"
    seconds: float = 0
    stream: bool = False
    gate: str = "-"
    pieces: int = 0


class Run(NamedTuple):
    """As the job itself recorded it."""

    id: str
    began: float
    alone: bool
    worker: str


@dataclass
class Batch:
    name: str
    plans: list[Plan]
    fate: str = "unknown"  # or "acknowledged" or "refused"
    cluster: int = 0
    may_rerun: bool = False

    def key(self, index=0):
        return f"{self.name}-{index}"


class Workload:
    def __init__(self, bed, folder, seed):
        self.bed = bed
        self.folder = bed.disks["submit"].path
        self.log = self.folder / "jobs.log"
        self.batches = []
        self._records = folder / "records"
        self._names = itertools.count(1)
        for path in (self._records / "locks", self._records / "gates", self.folder / "out"):
            path.mkdir(parents=True)
        (self._records / "runs").touch()
        shutil.copy(Path(__file__).with_name("job.sh"), self.folder)
        # Inputs lie on no disk that gets filled, so that more can be made at any time.
        self.inputs = folder / "inputs"
        self.inputs.mkdir()
        for name, (size, _) in _INPUTS.items():
            (self.inputs / name).write_bytes(random.Random(seed).randbytes(size))

    def mixture(self, count, dice):
        inputs = dice.choices(list(_INPUTS), [share for _, share in _INPUTS.values()], k=count)
        seconds = dice.choices([0, 0.3, 3], [85, 14, 1], k=count)
        return [Plan(*each, dice.random() < 0.1) for each in zip(inputs, seconds, strict=True)]

    def gate(self, name):
        """Jobs that name it run until it is closed."""
        file = (self._records / "gates" / name).open("w")
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def submit(self, plans, *extra, meanwhile=None):
        """Try until a submission is acknowledged. `meanwhile` gets the first one's process."""
        deadline = time.monotonic() + self.bed.patience
        while True:
            batch = Batch(f"b{next(self._names)}", plans)
            self.batches.append(batch)
            complaint = self._offer(batch, self._description(batch, extra), meanwhile)
            if batch.fate == "acknowledged":
                return batch
            assert time.monotonic() < deadline, f"no submission is accepted: {complaint}"
            assert "Traceback" not in complaint, complaint
            meanwhile = None
            time.sleep(0.5)

    def submit_text(self, text):
        """For jobs that are not meant to run. Returns their cluster."""
        path = self._records / f"b{next(self._names)}.sub"
        path.write_text(f"initialdir = {self.folder}\nexecutable = /bin/true\n{text}\n")
        return int(self.bed.insist("condor_submit", "-terse", path).partition(".")[0])

    def runs(self):
        """By the job's key, oldest first."""
        runs = defaultdict(list)
        for line in (self._records / "runs").read_text().split("\n")[:-1]:
            key, run, company, scratch = line.split(" ", 3)
            worker = scratch.split("/")[-2].partition("-")[0]
            runs[key].append(Run(run, float(run.partition("-")[0]), company == "alone", worker))
        return runs

    def runs_of(self, batch):
        return (self._records / "runs").read_bytes().count(f"\n{batch.key()} ".encode())

    def backlog(self):
        """Roughly how many jobs have yet to start."""
        acknowledged = sum(len(each.plans) for each in self.batches if each.fate == "acknowledged")
        return acknowledged - (self._records / "runs").read_bytes().count(b"\n")

    def _offer(self, batch, description, meanwhile):
        path = self._records / f"{batch.name}.sub"
        path.write_text(description)
        with subprocess.Popen(
            ["condor_submit", "-terse", path],
            cwd=self.folder,
            env=self.bed.pool.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                if meanwhile:
                    meanwhile(process)
                printed, complaint = process.communicate(timeout=self.bed.patience)
            finally:
                process.kill()
        if process.returncode == 0:
            batch.cluster, batch.fate = int(printed.partition(".")[0]), "acknowledged"
        elif "shows whether the jobs were queued" not in complaint:
            batch.fate = "refused"
        return complaint

    def _description(self, batch, extra):
        key = f"{batch.name}-$(Process)"
        pieces = f", pieces-{key}" if batch.plans[0].pieces else ""
        lines = [
            "executable = job.sh",
            f"arguments = {key} {self._records} $(file) $(seconds) $(gate) $(pieces)",
            f'+Key = "{key}"',
            "should_transfer_files = YES",
            f"transfer_input_files = {self.inputs}/$(file)",
            f"transfer_output_files = result{pieces}",
            f'transfer_output_remaps = "result = out/{key}.result"',
            f"output = out/{key}.stdout",
            "stream_output = $(live)",
            f"log = {self.log}",
            "request_memory = 128",
            "request_disk = 64MB",
            f'requirements = Machine != "{machine(BROKEN_WORKER)}"',
            # The audit sees every hold in the log, and judges its reason.
            "periodic_release = true",
            *extra,
            "queue file, seconds, live, gate, pieces from (",
            *(", ".join(map(str, plan)) for plan in batch.plans),
            ")\n",
        ]
        return "\n".join(lines)
