"""Time no-op tasks on HyperQueue, into the file `seconds`: on_hyperqueue.py TASKS SLOTS"""

import multiprocessing
import os
import sys
import time
from pathlib import Path

from hyperqueue import Client, Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


def serve(slots, ready, finished):
    with LocalCluster(os.getcwd(), WorkerConfig(cores=slots)):
        ready.set()
        finished.wait()


def seconds_for(client, tasks):
    """The client looks for finished tasks only once a second, so a last task tells the time."""
    job = Job()
    timed = [job.program(["/bin/true"], stdout=None, stderr=None) for _ in range(tasks)]
    job.program(["/bin/date", "+%s.%N"], stdout="ended", stderr=None, deps=timed)
    began = time.time()
    client.wait_for_jobs([client.submit(job)])  # raises if any task fails
    return float(Path("ended").read_text()) - began


def main(tasks, slots):
    # The worker forks for each task, which is slower the more memory its process has. So it must
    # not share a process with the client's description of the tasks.
    ready, finished = multiprocessing.Event(), multiprocessing.Event()
    multiprocessing.Process(target=serve, args=(slots, ready, finished)).start()
    try:
        ready.wait()
        client = Client(os.getcwd())
        seconds_for(client, 1)  # so that the worker has joined
        Path("seconds").write_text(str(seconds_for(client, tasks)))
    finally:
        finished.set()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
