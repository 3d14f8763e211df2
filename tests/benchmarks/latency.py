"""How long a user waits for one thing on an idle pool."""

import shlex

from jobs import describe, run_all, run_dag

_COMMAND_RUNS = 10

# Timed inside the client, which alone knows when the acknowledgement came.
_START_DELAY = """
import time, kuntur
job = {"executable": "/bin/date", "arguments": "+%s.%N", "output": "began", "log": "job.log"}
kuntur.wait(kuntur.submit(job))
time.sleep(1)
submitted = kuntur.submit(job)
acknowledged = time.time()
kuntur.wait(submitted)
print(float(open("began").read()) - acknowledged)
"""

# The median time from the acknowledgement to the start of a plain job, and of one whose
# environment, of 10,000 files, is on the machine already.
_ENVIRONMENT_DELAY = """
import statistics, time, zipfile, kuntur
with zipfile.ZipFile("many-1-py3-none-any.whl", "w") as wheel:
    for number in range(10_000):
        wheel.writestr(f"many/{number // 10}/{number}.txt", "")
    wheel.writestr("many-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: many\\nVersion: 1")
    wheel.writestr("many-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
    wheel.writestr("many-1.dist-info/RECORD", "")
open("requirements.txt", "w").write("./many-1-py3-none-any.whl")
plain = {"executable": "/bin/date", "arguments": "+%s.%N", "output": "began", "log": "job.log"}
def delay(job):
    time.sleep(0.2)
    submitted = kuntur.submit(job)
    acknowledged = time.time()
    kuntur.wait(submitted)
    return float(open("began").read()) - acknowledged
jobs = [plain, plain | {"python_environment": "requirements.txt"}]
_, *later = [[delay(job) for job in jobs] for _ in range(10)]
print(*map(statistics.median, zip(*later)))
"""

# The median time for a key to come back from a terminal in a job.
_ECHO = """
import statistics, subprocess, time
submit = ["condor_submit", "-terse", "executable=/bin/sleep", "arguments=600", "-queue", "1"]
job = subprocess.check_output(submit, text=True).split()[0]
enter = ["condor_ssh_to_job", "-auto-retry", "-tt", job, "echo ready; cat"]
with subprocess.Popen(enter, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as ssh:
    ssh.stdout.readline()
    seconds = []
    for _ in range(200):
        time.sleep(0.02)
        began = time.perf_counter()
        ssh.stdin.write(b"x")
        assert ssh.stdout.read(1) == b"x"
        seconds.append(time.perf_counter() - began)
    ssh.terminate()
subprocess.check_output(["condor_rm", job])
print(statistics.median(seconds))
"""


def one_job(system, folder):
    describe(folder)
    return {"seconds": run_all(system, folder)}


def start_delay(system, folder):
    return {"ms": 1000 * float(system.shell(f"python -c {shlex.quote(_START_DELAY)}", folder))}


def environment_delay(system, folder):
    printed = system.shell(f"python -c {shlex.quote(_ENVIRONMENT_DELAY)}", folder)
    plain, inside = map(float, printed.split())
    return {"ms": 1000 * (inside - plain)}


def echo(system, folder):
    return {"ms": 1000 * float(system.shell(f"python -c {shlex.quote(_ECHO)}", folder))}


def empty_queue(system, folder):
    system.check(" 0 jobs;" in system.shell("condor_q", folder), "the queue is not empty")
    return _mean_time(system, folder, "condor_q")


def import_click(system, folder):
    return _mean_time(system, folder, "python -c 'import click'")


def _mean_time(system, folder, command):
    seconds = system.timed("; ".join([command] * _COMMAND_RUNS), folder)
    return {"ms": 1000 * seconds / _COMMAND_RUNS}


def chain(system, folder, nodes):
    describe(folder)
    jobs = [f"JOB n{number} job.sub" for number in range(nodes)]
    edges = [f"PARENT n{number - 1} CHILD n{number}" for number in range(1, nodes)]
    return {"seconds": run_dag(system, folder, jobs + edges, nodes)}
