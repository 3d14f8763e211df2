import subprocess
import sys

LOGGER = """
import structlog
from kuntur.shared.daemon.logs import configure_logging
configure_logging("master")
structlog.get_logger().warning("process_ended")
print("still here")
"""


def test_a_full_disk_does_not_end_whoever_logs():
    with open("/dev/full", "w") as full:
        result = subprocess.run([sys.executable, "-c", LOGGER], stdout=subprocess.PIPE, stderr=full)
    assert (result.returncode, result.stdout) == (0, b"still here\n")
