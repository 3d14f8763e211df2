"""Describing, running and clearing away the jobs of a measurement, on any system."""

import time

PATIENCE_SECONDS = 600
_POLL_SECONDS = 0.5


def describe(folder, executable="/bin/true", jobs=1, **keys):
    """Write `job.sub`, whose jobs log their events to `job.log`."""
    keys = {"executable": executable, "transfer_executable": "false", "log": "job.log"} | keys
    lines = [f"{key} = {value}\n" for key, value in keys.items()]
    (folder / "job.sub").write_text(f"{''.join(lines)}queue {jobs}\n")


def run_all(system, folder, jobs=1):
    """Seconds from `condor_submit` to the last event. Every job must succeed."""
    script = f"condor_submit job.sub; condor_wait -wait {PATIENCE_SECONDS} job.log"
    seconds = system.timed(script, folder)
    succeeded = (folder / "job.log").read_text().count("(return value 0)")
    system.check(succeeded == jobs, f"{succeeded} of {jobs} jobs succeeded")
    return seconds


def wait_until(system, condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        system.check(time.monotonic() < deadline, f"waited in vain for {what}")
        time.sleep(_POLL_SECONDS)


def wait_until_empty(system, folder):
    def is_empty():
        return not system.shell("condor_q -limit 1 -af ProcId", folder)

    wait_until(system, is_empty, "an empty queue")


def remove_all(system, folder):
    """Only the folder's own jobs, since a peer's pool is not the benchmark's."""
    system.shell(f"condor_rm -constraint 'Iwd == \"{folder}\"'", folder)
    wait_until_empty(system, folder)
