"""Finds Kuntur's own commands, which need not be on the PATH."""

import os
import sys
import sysconfig


def installed_program(name: str) -> str:
    """The path of the one that was installed with the running command."""
    beside = os.path.join(os.path.dirname(os.path.realpath(sys.argv[0])), name)
    if os.path.isfile(beside):
        return beside
    return os.path.join(sysconfig.get_path("scripts"), name)
