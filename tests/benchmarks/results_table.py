"""Time `kuntur results` on large clusters: python tests/benchmarks/results_table.py [JOBS...]

The jobs complete without running (noop_job), and this script writes their result files.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.pool import Pool
from support.waiting import wait_until

COMMANDS = {
    "`--csv`": ["--csv"],
    "`--csv --from '$(name).json'`": ["--csv", "--from", "$(name).json"],
    "`--json --from '$(name).csv'`": ["--json", "--from", "$(name).csv"],
}


def finished_cluster(pool, folder, jobs):
    rows = [f"s{number},{number % 7},{number}" for number in range(jobs)]
    (folder / "sheet.csv").write_text("\n".join(["name,dose,seed", *rows]))
    description = "executable = /bin/true\narguments = $(name) $(dose) $(seed)\nnoop_job = true"
    cluster = pool.submit(f"{description}\nqueue from table sheet.csv", folder)
    for number in range(jobs):
        result = {"loss": 1 / (number + 1), "steps": number, "converged": number % 2}
        (folder / f"s{number}.json").write_text(json.dumps(result))
        cells = ",".join(map(str, result.values()))
        (folder / f"s{number}.csv").write_text(f"{','.join(result)}\n{cells}\n")
    queued = ["condor_q", cluster, "-limit", 1, "-af", "ProcId"]
    wait_until(lambda: not pool.run(*queued).stdout, "the jobs' end", timeout=900)
    return cluster


def seconds(pool, cluster, jobs, options):
    began = time.monotonic()
    printed = pool.run("kuntur", "results", cluster, *options)
    taken = time.monotonic() - began
    assert printed.stdout.count("succeeded") == jobs and not printed.stderr
    return taken


def main(sizes):
    print(f"| Jobs | {' | '.join(COMMANDS)} |")
    with tempfile.TemporaryDirectory() as scratch, Pool(Path(scratch, "pool")) as pool:
        for jobs in sizes:
            (folder := Path(scratch, str(jobs))).mkdir()
            cluster = finished_cluster(pool, folder, jobs)
            times = (
                median(seconds(pool, cluster, jobs, options) for _ in range(3))
                for options in COMMANDS.values()
            )
            print(f"| {jobs:,} | {' | '.join(f'{each:.2f}' for each in times)} |", flush=True)


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]] or [10_000, 100_000])
