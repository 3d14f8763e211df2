"""All that knows Slurm: its commands, its options and its states.

PSI/J would not serve. It finds no job by name, so one that was submitted just before a crash would
be lost; it fails every job when a few polls in a row fail; and it runs commands with no time limit.
"""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ....shared.errors import KunturError
from .system import Allocation, AllocationRefusedError, BatchOptions, NoAnswerError

# The variables that choose a cluster and an account. A source keeps them from the user's shell.
KEPT_VARIABLES = re.compile(r"PATH|SLURM_CONF.*|SBATCH_(?!WAIT$|ARRAY_INX$|CLUSTERS$).*")
# These would filter squeue's answer, or pass this host's settings off as the allocation's.
_DROPPED_VARIABLES = re.compile(
    r"(SLURM|SBATCH|SQUEUE|SCANCEL|SINFO|_CONDOR|_condor|WATCHDOG)_.*"
    r"|CONDOR_CONFIG|NOTIFY_SOCKET|(CUDA|NVIDIA)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL"
)
_COMMAND_SECONDS = 45
_UNREACHABLE = re.compile(r"(?i)unable to contact|timed out|connect(ion)? (refused|failure)")
_MISTYPED = re.compile(r"sbatch: (error: Invalid --|(unrecognized |invalid )?option )[^;]*")
_PENDING = ("PENDING", "CONFIGURING", "REQUEUE_HOLD", "RESV_DEL_HOLD")
_ENDED = ("COMPLETED", "CANCELLED", "PREEMPTED", "REVOKED")
_FAILED = ("FAILED", "TIMEOUT", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "DEADLINE")
# Kuntur's own come after the user's, and win.
_OVERRIDDEN = re.compile(
    r"--(time|cpus-per-task|job-name|output|error|chdir)(=.*)?|-[tcJoeD].*"
    r"|(--nodes|--ntasks)(=(?!1$).*)?|-[Nn](?!1$).*"
)
_UNUSABLE = re.compile(r"--(arr|array|wait|wrap|clusters?|test-only|quiet)(=.*)?|-[aWMQ].*|--|:")
_MIB = {"K": 2**-10, "": 1, "M": 1, "G": 2**10, "T": 2**20}
_EMPTY_SCRIPT = "#!/bin/sh\n"
_SCRIPT = """#!/bin/sh
end=$(($(date +%s) + {seconds}))
[ "${{SLURM_JOB_END_TIME:-$end}}" -lt "$end" ] && end=$SLURM_JOB_END_TIME
export _CONDOR_ALLOCATION_END_TIME="$end" _CONDOR_NUM_CPUS="$SLURM_CPUS_ON_NODE"
export CUDA_VISIBLE_DEVICES="${{CUDA_VISIBLE_DEVICES-}}"
exec {command}
"""


class Slurm:
    """The `BatchSystem` behind sbatch, squeue and scancel."""

    title = "Slurm"

    def __init__(self, options: BatchOptions) -> None:
        self._options = options

    def submit(self, name: str, command: Sequence[str], output: Path) -> str:
        script = _SCRIPT.format(seconds=self._options.time, command=shlex.join(command))
        path = str(output).replace("%", "%%")
        printed = self._sbatch(script, f"--job-name={name}", f"--output={path}", f"--error={path}")
        return "".join(printed.split()[-1:]).partition(";")[0]

    def find(self, names: Sequence[str]) -> dict[str, Allocation]:
        whose = f"--user={os.getuid()}", f"--name={','.join(names)}"
        listed = self._run("squeue", "-h", "--all", "--states=all", *whose, "-o", "%j|%i|%T|%r")
        rows = re.findall(r"(?m)^([^|\n]*)\|([^|\n]*)\|(\w+)\|(.*)$", listed)
        return {name: _allocation(*rest) for name, *rest in rows}

    def cancel(self, ids: Sequence[str]) -> None:
        self._run("scancel", "--quiet", *ids)

    def try_options(self) -> str:
        """Why Slurm would refuse an allocation now, if it would. Raises if it always will."""
        refusal = ""
        try:
            self._sbatch(_EMPTY_SCRIPT, first=["--test-only"])
        except AllocationRefusedError as error:
            if mistyped := _MISTYPED.match(refusal := str(error)):
                raise AllocationRefusedError(mistyped[0]) from None
        if not self._reads_further_options():
            raise AllocationRefusedError(
                "a word is neither an option nor its value, or one lacks its value"
            )
        return refusal

    def _reads_further_options(self) -> bool:
        """Only sbatch knows which options take a value. It would run any other word as a script."""
        version = self._run("sbatch", "--version")
        trial = "sbatch", "--test-only", *self._options.arguments, "--version"
        try:
            return self._run(*trial, script=_EMPTY_SCRIPT) == version
        except AllocationRefusedError:
            return False

    def nodes(self) -> list[tuple[str, int]]:
        """Each node's address, and its memory in MiB."""
        listed = self._run("sinfo", "-h", "--all", "--Node", "-o", "%o %m")
        return [(host, int(size)) for host, size in re.findall(r"(?m)^(\S+) (\d+)", listed)]

    def _sbatch(self, script: str, *more: str, first: Sequence[str] = ()) -> str:
        options = self._options
        size = "--nodes=1", "--ntasks=1", f"--cpus-per-task={options.cpus}"
        own = f"--time={math.ceil(options.time / 60)}", "--chdir=/", "--no-requeue", "--parsable"
        return self._run("sbatch", *first, *options.arguments, *size, *own, *more, script=script)

    def _run(self, *command: str, script: str = "") -> str:
        env = {k: v for k, v in os.environ.items() if not _DROPPED_VARIABLES.fullmatch(k)}
        try:
            done = subprocess.run(
                command,
                input=os.fsencode(script),
                capture_output=True,
                env=env | self._options.environment,
                timeout=_COMMAND_SECONDS,
            )
        except FileNotFoundError:
            raise NoAnswerError(f"Slurm's command {command[0]} is not on PATH") from None
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = getattr(error, "strerror", f"no answer in {_COMMAND_SECONDS} s")
            raise NoAnswerError(f"Slurm does not answer: {command[0]}: {cause}") from None
        if not done.returncode:
            return done.stdout.decode(errors="replace")
        said = "; ".join(done.stderr.decode(errors="replace").strip().splitlines())
        if script and not _UNREACHABLE.search(said):
            raise AllocationRefusedError(said)
        raise NoAnswerError(f"Slurm does not answer: {said}")


def _allocation(number: str, state: str, reason: str) -> Allocation:
    reason = "" if reason == "None" else reason
    if state in _FAILED:
        return Allocation(number, "failed", f"{state} ({reason})" if reason else state)
    if state in _PENDING:
        return Allocation(number, "pending", reason)
    return Allocation(number, "ended" if state in _ENDED else "running")


def check_arguments(arguments: Sequence[str]) -> list[str]:
    """Refuse what would not give one worker, and return the options that have no effect."""
    for before, word in zip(["", *arguments], arguments, strict=False):
        is_value = before.startswith("-") and "=" not in before
        if _UNUSABLE.fullmatch(word) or not (word.startswith("-") or is_value):
            raise KunturError(f"`{word}` is not an option of sbatch that a worker can have.")
    return list(filter(_OVERRIDDEN.fullmatch, arguments))


def requested_size(options: BatchOptions) -> tuple[int, int]:
    """The MiB of memory and the GPUs that the options ask for. Slurm chooses memory that is 0."""
    inherited = (
        f"--{name.removeprefix('SBATCH_').lower().replace('_', '-')}={value}"
        for name, value in options.environment.items()
        if name.startswith("SBATCH_")
    )
    text = " ".join([*inherited, *options.arguments])
    gpus = memory = 0
    for listed in re.findall(r"(?<!\S)--gres[= ](\S+)", text):
        gpus = sum(map(_count, re.findall(r"(?:^|,)(?:gres[:/])?gpu\b([^,]*)", listed)))
    for listed in re.findall(r"(?<!\S)(?:--gpus(?:-per-\w+)?[= ]|-G ?)(\S+)", text):
        gpus = sum(map(_count, listed.split(",")))
    each = {"cpu": options.cpus, "gpu": gpus}
    for per, size, unit in re.findall(r"(?i)(?<!\S)--mem(?:-per-(\w+))?[= ](\d+)([KMGT]?)", text):
        memory = int(int(size) * _MIB[unit.upper()] * each.get(per, 1))
    return memory, gpus


def _count(request: str) -> int:
    """Of `TYPE:COUNT`, where either part may be missing."""
    last = request.rpartition(":")[2]
    return int(last) if last.isdecimal() else 1
