"""Where a job runs, and where its executable and standard files are."""

from typing import NamedTuple


class Layout(NamedTuple):
    """Absolute paths on this machine. A standard file that the job lacks is /dev/null."""

    transfers: bool  # whether the job runs in its scratch folder, on copies
    folder: str  # the job's working folder
    executable: str
    stdin: str
    stdout: str
    stderr: str  # if it equals `stdout`, the two must share one open file
