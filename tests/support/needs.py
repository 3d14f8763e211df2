"""What a test needs of its host. CI has it all, so there a lack is a failure and not a skip."""

import os
import shutil

import pytest


def need(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"needs {what}")


def need_root():
    need(os.geteuid() == 0, "root")


def need_programs(*names):
    for name in names:
        need(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"), name)
