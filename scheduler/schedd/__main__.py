from ...shared.daemon.runtime import run_daemon
from .daemon import main

run_daemon("schedd", main)
