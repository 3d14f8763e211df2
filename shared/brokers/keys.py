"""Every Redis key and channel. An account's rights follow from a key's first two parts."""

from typing import NamedTuple

MACHINES = "pool:machines"  # set of the enrolled machines' names
SCHEDDS = "pool:schedds"  # set of the enrolled schedds' names
SOURCES = "pool:sources"  # JSON of the state of each source of borrowed workers
NEGOTIATOR_EPOCH = "negotiator:epoch"
# Set of the job attributes that machines look at; also the channel that announces additions.
SIGNIFICANT = "negotiator:significant"
ACCOUNTS = "negotiator:accounts"  # hash of each submitter's priority and usage, as JSON
ACCOUNTS_FORMAT = "negotiator:accounts:format"


def negotiator_answer(token: str) -> str:
    """JSON of the answer to one request of `condor_userprio`; it soon expires."""
    return f"negotiator:answer:{token}"


class MachineKeys(NamedTuple):
    """The keys under which a machine advertises itself in the collector."""

    name: str

    @property
    def ad(self) -> str:
        """Hash of the attributes that all its slots share."""
        return f"machine:{self.name}:ad"

    @property
    def heartbeat(self) -> str:
        """JSON of its slots and attempts; also the channel that carries each new one."""
        return f"machine:{self.name}:heartbeat"


class ScheddKeys(NamedTuple):
    """The keys under which a schedd advertises itself in the collector."""

    name: str

    @property
    def ad(self) -> str:
        return f"schedd:{self.name}:ad"

    @property
    def submitters(self) -> str:
        """Hash of each submitter's ad, as JSON."""
        return f"schedd:{self.name}:submitters"

    @property
    def demand(self) -> str:
        """Hash of each autocluster of idle jobs, as JSON; also the channel that carries changes."""
        return f"schedd:{self.name}:demand"


class MasterKeys(NamedTuple):
    """The keys through which the central manager reaches a host's master."""

    name: str

    @property
    def settings(self) -> str:
        """JSON of the host's central settings: each file's name and text."""
        return f"master:{self.name}:settings"

    @property
    def orders(self) -> str:
        """The channel that carries the id of each new order."""
        return f"master:{self.name}:orders"

    def order(self, order_id: str) -> str:
        """JSON of a command's words, until the host takes it or the sender gives up."""
        return f"master:{self.name}:order:{order_id}"

    def reply(self, order_id: str) -> str:
        """JSON of the command's exit status and output; it soon expires."""
        return f"master:{self.name}:reply:{order_id}"


class SharedTokenKeys(NamedTuple):
    """The keys of a token with which many hosts may join."""

    id: str

    @property
    def requests(self) -> str:
        """The channel on which hosts ask to join."""
        return f"enrol:{self.id}:requests"

    def answer(self, request: str) -> str:
        """JSON of the answer to one request; it soon expires."""
        return f"enrol:{self.id}:answer:{request}"


class QueueKeys(NamedTuple):
    """The keys of a schedd's durable state."""

    name: str

    @property
    def meta(self) -> str:
        """Hash of the format version, the schedd's epoch and its counters."""
        return f"queue:{self.name}:meta"

    @property
    def clusters(self) -> str:
        """Hash of each visible cluster's size."""
        return f"queue:{self.name}:clusters"

    @property
    def staged(self) -> str:
        """Hash of the size so far of each cluster that is still being submitted."""
        return f"queue:{self.name}:staged"

    @property
    def unpublished(self) -> str:
        """Hash of the first ProcId that lacks its submit event, for clusters just committed."""
        return f"queue:{self.name}:unpublished"

    @property
    def departures(self) -> str:
        """Hash of the last change of jobs that left the queue together, as JSON."""
        return f"queue:{self.name}:departures"

    @property
    def events(self) -> str:
        """Stream of job events."""
        return f"queue:{self.name}:events"

    @property
    def logs(self) -> str:
        """Hash of how far the shadow has written the stream to event logs."""
        return f"queue:{self.name}:logs"

    @property
    def flushed_logs(self) -> str:
        """Like `logs`, but old enough to hold after a power cut; with the host's boot id."""
        return f"queue:{self.name}:flushed-logs"

    @property
    def backup(self) -> str:
        """List of the batches stored while a backup is being read. commit.lua knows its name."""
        return f"{self.meta}:backup"

    @property
    def mail(self) -> str:
        """Hash of the notices that wait to be mailed, as JSON."""
        return f"queue:{self.name}:mail"

    @property
    def machines(self) -> str:
        """Hash of the evidence against each machine that has failed jobs, as JSON."""
        return f"queue:{self.name}:machines"

    @property
    def common_ads(self) -> str:
        """Hash of the attributes that like clusters store once, as JSON."""
        return f"queue:{self.name}:common-ads"

    @property
    def common_environments(self) -> str:
        """Like `common_ads`, for the attributes that operators cannot read."""
        return f"private:{self.name}:common-ads"

    def cluster(self, cluster: int) -> str:
        return f"queue:{self.name}:cluster:{cluster}"

    def job(self, cluster: int, proc: int) -> str:
        return f"queue:{self.name}:job:{cluster}.{proc}"

    def environments(self, cluster: int) -> str:
        """Hash of a cluster's and its jobs' environments, which operators cannot read."""
        return f"private:{self.name}:environments:{cluster}"
