"""What a test needs of its host. CI has it all, so there a lack is a failure and not a skip."""

import os
import shutil
import sys

import pytest


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need_root():
    need(os.geteuid() == 0, "root")


def need_programs(*names):
    for name in names:
        need(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"), name)


def htcondor_bindings():
    if sys.version_info >= (3, 15):
        pytest.skip("needs HTCondor's own bindings, which have no wheel for this Python")
    import htcondor2

    return htcondor2
