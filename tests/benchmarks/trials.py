"""Taking measurements: each on its system, several times and in turns, down to medians."""

import contextlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from inside_slurm import slurm_cluster
from jobs import describe, run_all, wait_until_empty
from processes import CpuMeter
from shared_pool import shared_pool
from systems import (
    UnavailableError,
    bare_host,
    htcondor_pool,
    kuntur_pool,
    scratch_folder,
    taskvine_host,
)

_RESTING_LOAD = 0.05
_SETTLING_SECONDS = 30


class On(Enum):
    KUNTUR = auto()
    SHARED_POOL = auto()
    HTCONDOR = auto()
    TASKVINE = auto()
    SLURM = auto()
    HOST = auto()


@dataclass(frozen=True)
class NewPool:
    """A pool for one run alone, where what an earlier run left in memory would mislead."""

    slots: int


@dataclass(frozen=True)
class Trial:
    """`workload(system, empty_folder)` returns figures, or groups of figures, by name."""

    on: On | NewPool
    workload: Callable
    repeats: int


@dataclass(frozen=True)
class Outcome:
    runs: list[dict]
    why_none: str | None = None

    def median(self, name):
        return _median([run[name] for run in self.runs]) if self.runs else None


def _median(figures):
    if not isinstance(figures[0], dict):
        return statistics.median(figures)
    names = dict.fromkeys(name for group in figures for name in group)
    return {name: _median([group.get(name, 0) for group in figures]) for name in names}


class Bench(contextlib.ExitStack):
    """Starts each system when it is first needed. Rows that share a trial share its runs."""

    def __init__(self, htcondor_prefix, taskvine_prefix):
        super().__init__()
        self._htcondor_prefix = htcondor_prefix
        self._taskvine_prefix = taskvine_prefix
        self._systems = {}
        self._outcomes = {}

    def outcomes(self, trials):
        """The trials take turns, so that a change in the host's load touches them all."""
        runs = {trial: [] for trial in trials if trial not in self._outcomes}
        for turn in range(max(trial.repeats for trial in trials)):
            for trial in [each for each in runs if turn < each.repeats]:
                try:
                    runs[trial].append(self._run(trial))
                except UnavailableError as lack:
                    self._outcomes[trial] = Outcome(runs.pop(trial), str(lack))
        self._outcomes |= {trial: Outcome(own) for trial, own in runs.items()}
        return [self._outcomes[trial] for trial in trials]

    def _run(self, trial):
        with scratch_folder() as folder:
            if isinstance(trial.on, NewPool):
                with kuntur_pool(trial.on.slots) as system:
                    return trial.workload(system, folder)
            if trial.on not in self._systems:
                self._systems[trial.on] = self._start(trial.on)
            return trial.workload(self._systems[trial.on], folder)

    def _start(self, on):
        match on:
            case On.HOST:
                return bare_host()
            case On.TASKVINE:
                return taskvine_host(self._taskvine_prefix)
            case On.SLURM:
                return self.enter_context(slurm_cluster())
            case On.HTCONDOR:
                return _warmed(htcondor_pool(self._htcondor_prefix))
            case On.KUNTUR:
                return _warmed(self.enter_context(kuntur_pool()))
            case On.SHARED_POOL:
                return _warmed(self.enter_context(shared_pool()))


def _warmed(system):
    """After its first job, a pool has all of its processes."""
    with scratch_folder() as folder:
        describe(folder)
        run_all(system, folder)
        wait_until_empty(system, folder)
    # A new startd spends seconds of CPU time finding out which universes it can offer.
    for _ in range(_SETTLING_SECONDS):
        meter = CpuMeter(system)
        time.sleep(1)
        if meter.seconds().total() < _RESTING_LOAD:
            break
    return system
