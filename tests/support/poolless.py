"""Runs a command as a user would, where no pool is running."""

import os
import subprocess
import sys
from pathlib import Path


def start(folder, command, *arguments, **variables):
    environment = {key: value for key, value in os.environ.items() if "CONDOR" not in key.upper()}
    return subprocess.Popen(
        [Path(sys.executable).with_name(command), *arguments],
        cwd=folder,
        env=environment | {"KUNTUR_HOME": str(folder), "COLUMNS": "80"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """The exit status, stdout and stderr."""
    try:
        out, err = process.communicate(timeout=60)
    finally:
        process.kill()
    return process.returncode, out, err


def run(folder, command, *arguments, **variables):
    return finish(start(folder, command, *arguments, **variables))
