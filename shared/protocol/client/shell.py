"""The requests behind `condor_ssh_to_job` and `condor_submit -interactive`.

Only a job's owner may make them. A `node` is one of a parallel job's.
"""

from ...job.ids import JobId
from .request import ClientRequest, StreamRequest


class AwaitRunning(StreamRequest[None, None], wire_name="await_running", version=2):
    """Return once `OpenShell` can be asked for, or say why not. Parts come while the job waits."""

    job: JobId
    node: int | None = None
    waits: bool = False  # for a job that has not started yet
    removes: bool = False  # the job, if the caller goes away meanwhile


class OpenShell(ClientRequest[None], wire_name="open_shell", version=2):
    """Start an ssh server inside a running job.

    After the reply the connection carries that server's bytes alone, until either end closes it.
    The caller speaks first, with a packed `shell.Login`.
    """

    job: JobId
    node: int | None = None
