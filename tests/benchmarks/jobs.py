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
    check_successes(system, folder, jobs)
    return seconds


def run_dag(system, folder, lines, nodes):
    """Seconds from `condor_submit_dag` to the DAG's end. Every node must succeed."""
    (folder / "jobs.dag").write_text("\n".join([*lines, ""]))
    # HTCondor otherwise aborts every DAG that lives under /tmp.
    submit = "_CONDOR_DAGMAN_USE_STRICT=0 condor_submit_dag jobs.dag"
    wait = f"condor_wait -wait {PATIENCE_SECONDS} jobs.dag.dagman.log"
    seconds = system.timed(f"{submit}; {wait}", folder)
    told = (folder / "jobs.dag.dagman.out").read_text()
    system.check("EXITING WITH STATUS 0" in told, "the DAG failed")
    check_successes(system, folder, nodes)
    return seconds


def check_successes(system, folder, jobs):
    succeeded = (folder / "job.log").read_text().count("(return value 0)")
    system.check(succeeded == jobs, f"{succeeded} of {jobs} jobs succeeded")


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
