"""`python -m kuntur.scheduler.schedd CREDENTIALS_FILE`"""

from ...shared.daemon.runtime import run_daemon
from .daemon import main

run_daemon("schedd", main)
