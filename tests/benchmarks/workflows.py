"""Jobs that come one at a time or differ from each other, as those of workflow tools do."""

import random
import shlex

from jobs import PATIENCE_SECONDS, check_successes, describe, run_all, run_dag
from throughput import rate_and_cost

_FROM_KUNTUR = """
import kuntur
submit = kuntur.submit
"""
_FROM_HTCONDOR = """
import htcondor
schedd = htcondor.Schedd()
def submit(job): schedd.submit(htcondor.Submit(job))
"""
_ONE_BY_ONE = """
job = {"executable": "/bin/true", "transfer_executable": "false", "log": "job.log"}
for request in open("requests"):
    submit(job | {"request_memory": request.strip()})
"""


def memory_requests(jobs):
    """Amounts in MB, no two alike and in no order. Some fit all slots at once, and some do not."""
    return tuple(random.Random(jobs).sample(range(64, 64 + jobs), jobs))


def one_job_clusters(system, folder, jobs):
    (folder / "requests").write_text("".join(f"{each}\n" for each in memory_requests(jobs)))
    program = (_FROM_HTCONDOR if system.name == "HTCondor" else _FROM_KUNTUR) + _ONE_BY_ONE
    wait = f"condor_wait -num {jobs} -wait {PATIENCE_SECONDS} job.log"

    def run():
        seconds = system.timed(f"python3 -c {shlex.quote(program)}; {wait}", folder)
        check_successes(system, folder, jobs)
        return seconds

    return rate_and_cost(system, folder, jobs, run)


def own_requests(system, folder, jobs):
    return _unlike_jobs(system, folder, jobs, request_memory="$(Cluster) % 64 + $(Process) + 1")


def own_requirements(system, folder, jobs):
    return _unlike_jobs(system, folder, jobs, requirements='Machine != "$(Cluster).$(Process)"')


def _unlike_jobs(system, folder, jobs, **keys):
    """The keys name the cluster, or a run would find the last run's expressions in the caches."""
    describe(folder, jobs=jobs, **keys)
    figures = rate_and_cost(system, folder, jobs, lambda: run_all(system, folder, jobs))
    return figures | {"negotiator": figures["cpu"]["negotiator"]}


def wide_dag(system, folder, jobs):
    describe(folder, arguments="$(sample)")
    lines = [f'JOB n{each} job.sub\nVARS n{each} sample="{each}"' for each in range(jobs)]
    return rate_and_cost(system, folder, jobs, lambda: run_dag(system, folder, lines, jobs))
