"""What a checkpoint, or the failure of one, does to its job."""

from ....shared.eventlog.events import EventType
from ....shared.job import checkpoints
from ....shared.job.checkpoints import CheckpointName
from ..job import AttemptState
from .change import Change, Refusal
from .happenings import Checkpointed

_MAX_TROUBLE_CHARACTERS = 2000


def checkpointed(change: Change, news: Checkpointed) -> Refusal | None:
    """This one change is the switch from the job's last checkpoint to its new one."""
    keep, attempt = news.keep, change.attempt
    if attempt is None or attempt.number != keep.attempt:
        return "wrong_state"
    if keep.serial <= attempt.checkpoint or attempt.state is AttemptState.COMMITTING:
        return "already"
    change.revise_attempt(checkpoint=keep.serial)
    if keep.trouble is not None:
        change.log(
            EventType.REMOTE_ERROR,
            Daemon="starter",
            ExecuteHost=attempt.slot,
            ErrorMsg=keep.trouble[:_MAX_TROUBLE_CHARACTERS],
            CriticalError=False,
        )
        return None
    change.ad.set(checkpoints.NAME, str(CheckpointName(attempt.number, keep.serial)))
    change.ad.set(checkpoints.BYTES, keep.size)
    change.ad.set(checkpoints.CHECKSUM, keep.checksum)
    change.set(CheckpointNumber=change.ad.integer("NumCkpts"), LastCkptTime=change.now)
    change.add("NumCkpts", 1)
    if checkpoints.is_standard(change.ad):
        cpu = {name: change.ad.real(name) for name in ("RemoteUserCpu", "RemoteSysCpu")}
        change.log(EventType.CHECKPOINTED, SentBytes=keep.size, **cpu)
    return None
