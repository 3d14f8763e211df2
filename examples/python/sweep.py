"""Run a program once for each row of a table, and watch. Start a pool first: kuntur up"""

import sys
from pathlib import Path

import kuntur

rows = [{"base": 2, "power": power} for power in (10, 20, 30)]
jobs = kuntur.submit(
    {
        "executable": sys.executable,
        "transfer_executable": False,
        "arguments": ["-c", "print('$(base)^$(power) =', $(base) ** $(power))"],
        "output": "power-$(power).out",
    },
    items=rows,
)

for event in kuntur.events(jobs, timeout=300):
    print(f"{event.cluster}.{event.proc} {event.type.name}")

for job in kuntur.wait(jobs, attributes=["ExitCode", "Out"]):
    print(f"exit code {job['ExitCode']}: {Path(job['Out']).read_text().strip()}")
