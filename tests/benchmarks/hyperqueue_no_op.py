"""Time no-op tasks on HyperQueue, into the file `seconds`: hyperqueue_no_op.py TASKS SLOTS"""

import os
import sys
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


def seconds_for(client, tasks):
    job = Job()
    for _ in range(tasks):
        job.program(["/bin/true"], stdout=None, stderr=None)
    began = time.monotonic()
    client.wait_for_jobs([client.submit(job)])  # raises if any task fails
    return time.monotonic() - began


def main(tasks, slots):
    with LocalCluster(os.getcwd(), WorkerConfig(cores=slots)) as cluster:
        client = cluster.client()
        seconds_for(client, 1)  # so that the worker has joined
        Path("seconds").write_text(str(seconds_for(client, tasks)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
