"""The client library, on which the commands, the web pages, DAGMan and the Python API are built.

`schedd` makes the requests to a schedd, over a socket from `connection`. `api` is what
`import kuntur` offers, and `why`, `rerun`, `results` and `watch` do those commands' work.
`spooling` and `fetch` move spooled jobs' files. `ssh_to_job` and `interactive` open shells in jobs,
and `startds` asks this host's own machines.

On a laptop the socket leads through `ssh_link` to the `relay` on the submit host.
`auto_fetch` and `remote_log` bring back outputs and events, and `dag_folder` carries a DAG.
"""

from ..protocol.client.jobs import Action, ActionResult, JobBatch, QueueSummary, Selection
from ..protocol.client.pool import AdKind
from .connection import NoPoolError, RefusedError, client_config
from .schedd import Schedd

__all__ = [
    "Action",
    "ActionResult",
    "AdKind",
    "JobBatch",
    "NoPoolError",
    "QueueSummary",
    "RefusedError",
    "Schedd",
    "Selection",
    "client_config",
]
