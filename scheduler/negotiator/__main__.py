"""`python -m kuntur.scheduler.negotiator CREDENTIALS_FILE`"""

from ...shared.daemon.runtime import run_daemon
from .daemon import main

run_daemon("negotiator", main)
