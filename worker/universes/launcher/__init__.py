"""The main process of each node of an MPI or PVM job. It needs only the standard library.

It reads a `plan` from the starter. Node 0 starts one of the `systems`, which reaches the other
nodes through `rsh`.
"""

import os
import sys

# It runs in the job's environment, so it is found by its path rather than as part of Kuntur.
_START = (
    "import runpy, sys; sys.path.append(sys.argv.pop(1)); "
    "runpy.run_module('launcher', run_name='__main__')"
)


def command(*arguments: str) -> list[str]:
    """The command line that runs the launcher with these arguments."""
    above = os.path.dirname(os.path.dirname(__file__))
    return [sys.executable, "-I", "-S", "-c", _START, above, *arguments]
