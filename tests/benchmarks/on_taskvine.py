"""Time no-op tasks on TaskVine, into the file `seconds`: on_taskvine.py SLOTS

There is one task for each amount of memory in the file `requests`.
"""

import subprocess
import sys
import time
from pathlib import Path

import ndcctools.taskvine as vine


def seconds_for(manager, requests):
    began = time.monotonic()
    for megabytes in requests:
        manager.submit(vine.Task("/bin/true", cores=1, memory=megabytes, disk=1))
    while not manager.empty():
        task = manager.wait(5)
        if task and not task.successful():
            raise SystemExit(f"a task failed: {task.result}")
    return time.monotonic() - began


def main(slots):
    requests = list(map(int, Path("requests").read_text().split()))
    manager = vine.Manager(port=0)
    program = Path(sys.executable).with_name("vine_worker")
    size = f"--cores={slots}", f"--memory={slots * 2048}"
    with subprocess.Popen(
        [program, *size, "--workspace=work", "127.0.0.1", str(manager.port)]
    ) as worker:
        try:
            seconds_for(manager, requests[:1])  # so that the worker has joined
            Path("seconds").write_text(str(seconds_for(manager, requests)))
        finally:
            worker.terminate()


if __name__ == "__main__":
    main(int(sys.argv[1]))
