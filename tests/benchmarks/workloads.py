"""What is measured. Each function takes a system and an empty folder, and returns one figure."""

import shlex

from systems import SLOTS

SUBMIT_AND_WAIT = "condor_submit job.sub; condor_wait job.log"
CHAIN_NODES = 20

# Timed inside the client, so that the start of its interpreter is left out.
START_DELAY = """
import time, kuntur
kuntur.query()
job = {"executable": "/bin/date", "arguments": "+%s.%N", "output": "began", "log": "job.log"}
kuntur.wait(kuntur.submit(job))
time.sleep(1)
asked = time.time()
kuntur.wait(kuntur.submit(job))
print(float(open("began").read()) - asked)
"""


def describe(folder, jobs):
    text = f"executable = /bin/true\ntransfer_executable = false\nlog = job.log\nqueue {jobs}\n"
    (folder / "job.sub").write_text(text)


def no_op_rate(system, folder, jobs):
    describe(folder, jobs)
    seconds = system.timed(SUBMIT_AND_WAIT, folder)
    succeeded = (folder / "job.log").read_text().count("(return value 0)")
    assert succeeded == jobs, f"{system.name}: only {succeeded} of {jobs} jobs succeeded"
    return jobs / seconds


def xargs_rate(system, folder, jobs):
    return jobs / system.timed(f"seq {jobs} | xargs -P{SLOTS} -n1 /bin/true", folder)


def one_job_seconds(system, folder):
    describe(folder, 1)
    return system.timed(SUBMIT_AND_WAIT, folder)


def start_delay_seconds(system, folder):
    return float(system.shell(f"python -c {shlex.quote(START_DELAY)}", folder))


def chain_seconds(system, folder):
    describe(folder, 1)
    nodes = [f"JOB n{number} job.sub" for number in range(CHAIN_NODES)]
    edges = [f"PARENT n{number - 1} CHILD n{number}" for number in range(1, CHAIN_NODES)]
    (folder / "chain.dag").write_text("\n".join([*nodes, *edges, ""]))
    # HTCondor otherwise aborts every DAG that lives under /tmp.
    script = "_CONDOR_DAGMAN_USE_STRICT=0 condor_submit_dag chain.dag"
    seconds = system.timed(f"{script}; condor_wait chain.dag.dagman.log", folder)
    assert "EXITING WITH STATUS 0" in (folder / "chain.dag.dagman.out").read_text()
    return seconds
