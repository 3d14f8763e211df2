"""The standard universe: a program that is saved and restored by CRIU, without knowing it."""

import os
import sys
import tempfile

from ...shared.agent.types import JobExit, Launch
from ...shared.classad import ClassAd
from ...shared.config import Config
from ...shared.config.settings import starter
from ...shared.config.settings import transfer as settings
from ...shared.job.checkpoints import HAS_CHECKPOINTING, NO_CHECKPOINTING_REASON, is_standard
from ...shared.transfer.user_files import files_of
from ..checkpoints import criu
from ..checkpoints.checkpoint_folder import find_system_program, read_tail
from ..probes.programs import ProbeError, run_probe
from ..sandbox import checkpoint_folder
from .wrapper import PlacedJob, UniverseWrapper, launch_error

_SELF_TEST = f"{criu.__package__}.criu_self_test"


def usable_criu(config: Config) -> str:
    """The path of criu. Raises ProbeError if this machine has none, or must not use it.

    An image says whose processes it restores and with what rights, and anyone may have written it.
    So CRIU only ever runs as the job's own user, who can do nothing with it unless they are root.
    """
    if config[starter.SHARED_POOL]:
        raise ProbeError(
            "it is in a shared pool, where restoring an image would take more privilege than a "
            "job may have"
        )
    if not (name := config[settings.CRIU]):
        raise ProbeError("its CRIU setting is empty")
    if (program := find_system_program(name)) is None:
        raise ProbeError(f"it has no {name}; install CRIU 4, or name it in the CRIU setting")
    return os.path.abspath(program)


class Standard(UniverseWrapper):
    """Runs a job under the wrapper that lets CRIU save and restore it."""

    def __init__(self) -> None:
        self._tested_criu = ""  # the program that passed the self-test

    def handles(self, job: ClassAd) -> bool:
        return is_standard(job)

    async def probe(self, config: Config) -> dict[str, object]:
        try:
            program = usable_criu(config)
            if program != self._tested_criu:
                await _run_self_test(program)
                self._tested_criu = program
        except (ProbeError, OSError) as error:
            return {HAS_CHECKPOINTING: False, NO_CHECKPOINTING_REASON: str(error)}
        return {HAS_CHECKPOINTING: True}

    def wrap(self, launch: Launch, run: PlacedJob, config: Config) -> Launch:
        try:
            program = usable_criu(config)
            if not run.layout.transfers:
                raise ProbeError("the job does not transfer its files")
        except ProbeError as error:
            reason = f"The standard universe cannot run on {run.slot.string('Machine')}: {error}"
            raise launch_error(reason) from None
        folder = checkpoint_folder(run.scratch)
        return criu.wrap_launch(launch, program, run.scratch, folder, restores=run.has_image)

    async def startup_failure(self, run: PlacedJob, ended: JobExit) -> str | None:
        mark = f"{checkpoint_folder(run.scratch)}/{criu.UNSTARTED}"
        reason = await read_tail(files_of(run.agent), mark)
        return reason and f"Failed to execute '{run.job.string('Cmd')}': {reason}"


async def _run_self_test(program: str) -> None:
    with tempfile.TemporaryDirectory(prefix="kuntur-trial-", ignore_cleanup_errors=True) as folder:
        try:
            await run_probe([sys.executable, "-m", _SELF_TEST, program, folder])
        except ProbeError as error:
            reason = str(error).removeprefix(f"{sys.executable} ended with 1: ")
            hint = "" if os.geteuid() == 0 else " (CRIU needs a pool that root has started)"
            raise ProbeError(reason + hint) from None
