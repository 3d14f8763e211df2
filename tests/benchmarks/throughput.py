"""How many short jobs a system ends in a second, and where the CPU time for each goes."""

import secrets

from jobs import describe, run_all, wait_until_empty
from processes import CpuMeter

_SMALL_FILE_BYTES = 1024


def no_op(system, folder, jobs):
    describe(folder, jobs=jobs)
    return rate_and_cost(system, folder, jobs, lambda: run_all(system, folder, jobs))


def small_files(system, folder, jobs):
    """Each job has an input of its own, so that no cache helps."""
    contents = [secrets.token_bytes(_SMALL_FILE_BYTES) for _ in range(jobs)]
    for number, content in enumerate(contents):
        (folder / f"input.{number}").write_bytes(content)
    describe(
        folder,
        "/bin/cp",
        jobs,
        arguments="--verbose input.$(Process) output.$(Process)",
        should_transfer_files="YES",
        transfer_input_files="input.$(Process)",
        output="stdout.$(Process)",
    )
    figures = rate_and_cost(system, folder, jobs, lambda: run_all(system, folder, jobs))
    for number, content in enumerate(contents):
        copied = (folder / f"output.{number}").read_bytes() == content
        told = f"output.{number}" in (folder / f"stdout.{number}").read_text()
        system.check(copied and told, f"the files of job {number} came back wrong")
    return figures


def rate_and_cost(system, folder, jobs, run):
    """`run()` does the work, and returns the seconds that it took."""
    meter = CpuMeter(system)
    rate = jobs / run()
    clients = meter.seconds()["clients"]
    wait_until_empty(system, folder)  # moving the jobs to the history is part of their cost
    used = meter.seconds()
    used["clients"] = clients
    used["total"] = used.total()
    cpu = {part: 1000 * seconds / jobs for part, seconds in used.items()}
    return {"rate": rate, "cpu": cpu, "total": cpu["total"]}
