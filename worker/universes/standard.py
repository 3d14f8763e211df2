"""The standard universe: a program that is saved and restored by CRIU, without knowing it."""

import os
import sys
import tempfile

from ...shared.agent.types import JobExit, Launch
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings import checkpoints as settings
from ...shared.config.settings import containment
from ...shared.job.checkpoints import OBSTACLE, OFFERED, is_standard
from ...shared.job.hold_codes import HoldCode
from ...shared.job.terms import CannotStartError
from ...shared.transfer.access import files_of
from ..checkpoints import criu
from ..checkpoints.workshop import find_program, read_end
from ..probes.running import ProbeError, output_of
from ..starter.sandbox import checkpoint_folder
from .universe import Run, Universe

_TRIAL = f"{criu.__package__}.trial"


def usable_criu(config: Config) -> str:
    """Raises ProbeError if this machine may not even try.

    An image says whose processes it restores and with what rights, and anyone may have written it.
    So CRIU only ever runs as the job's own user, who can do nothing with it unless they are root.
    """
    if config[containment.SHARED_POOL]:
        raise ProbeError(
            "it is in a shared pool, where restoring an image would take more privilege than a "
            "job may have"
        )
    if not (name := config[settings.CRIU]):
        raise ProbeError("its CRIU setting is empty")
    if (program := find_program(name)) is None:
        raise ProbeError(f"it has no {name}; install CRIU 4, or name it in the CRIU setting")
    return os.path.abspath(program)


class Standard(Universe):
    def __init__(self) -> None:
        self._proven = ""  # the criu that passed the trial

    def takes(self, job: ClassAd) -> bool:
        return is_standard(job)

    async def probe(self, config: Config) -> dict[str, object]:
        try:
            program = usable_criu(config)
            if program != self._proven:
                await _try_out(program)
                self._proven = program
        except (ProbeError, OSError) as error:
            return {OFFERED: False, OBSTACLE: str(error)}
        return {OFFERED: True}

    def wrap(self, launch: Launch, run: Run, config: Config) -> Launch:
        try:
            program = usable_criu(config)
            if not run.layout.transfers:
                raise ProbeError("the job does not transfer its files")
        except ProbeError as error:
            reason = f"The standard universe cannot run on {run.slot.string('Machine')}: {error}"
            raise CannotStartError(HoldCode.FAILED_TO_CREATE_PROCESS, 0, reason) from None
        workshop = checkpoint_folder(run.scratch)
        return criu.kept(launch, program, run.scratch, workshop, restores=run.has_image)

    async def startup_failure(self, run: Run, ended: JobExit) -> str | None:
        mark = f"{checkpoint_folder(run.scratch)}/{criu.UNSTARTED}"
        reason = await read_end(files_of(run.agent), mark)
        return reason and f"Failed to execute '{run.job.string('Cmd')}': {reason}"


async def _try_out(program: str) -> None:
    with tempfile.TemporaryDirectory(prefix="kuntur-trial-", ignore_cleanup_errors=True) as folder:
        try:
            await output_of([sys.executable, "-m", _TRIAL, program, folder])
        except ProbeError as error:
            words = str(error).removeprefix(f"{sys.executable} ended with 1: ")
            hint = "" if os.geteuid() == 0 else " (CRIU needs a pool that root has started)"
            raise ProbeError(words + hint) from None
