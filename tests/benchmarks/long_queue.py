"""Submitting and listing many jobs, which stay idle because no machine fits them."""

import re

from jobs import describe, remove_all, wait_until


def submit_and_list(system, folder, jobs):
    describe(folder, jobs="$(count)", requirements='TARGET.Machine == "nowhere"')
    commands = [f"condor_submit count={count} job.sub" for count in _portions(system, folder, jobs)]
    submit = system.timed("; ".join(commands), folder)
    try:
        # Kuntur writes event logs after the acknowledgement, which must not burden `condor_q`.
        wait_until(system, lambda: _logged_submissions(folder) == jobs, "the submit events")
        batches = system.timed("condor_q >batches", folder)
        singly = system.timed("condor_q -nobatch >singly", folder)
    finally:
        remove_all(system, folder)
    system.check(f" {jobs} idle" in (folder / "batches").read_text(), "not all jobs are counted")
    listed = len(re.findall(r"^ *\d+\.\d+ ", (folder / "singly").read_text(), re.MULTILINE))
    system.check(listed == jobs, f"{listed} of {jobs} jobs are listed")
    return {"submit": submit, "batches": batches, "singly": singly}


def _portions(system, folder, jobs):
    """As few as the system allows. By default, HTCondor takes 20,000 jobs at a time."""
    most = int(system.shell("condor_config_val MAX_JOBS_PER_SUBMISSION", folder))
    return [min(most, jobs - done) for done in range(0, jobs, most)]


def _logged_submissions(folder):
    log = folder / "job.log"
    return log.read_bytes().count(b"Job submitted") if log.exists() else 0
