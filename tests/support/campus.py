"""A week of a busy campus pool, and how fairly and fully the negotiator used it.

    cd tests && python -m support.campus [MACHINES]

What each user is due is worked out here, apart from the negotiator, from the documented rule.
"""

import random
import sys
from collections import Counter
from functools import partial
from typing import NamedTuple

from .negotiating import REQUIREMENTS, SimulatedPool

HOUR, DAY = 3600, 86400
STEP = 600
# Cores, MiB for each core, and how many in twenty machines are so.
MACHINES = [(1, 4096, 2), (4, 2048, 6), (8, 2048, 6), (16, 4096, 4), (32, 4096, 2)]
# Cores and MiB for each job.
JOBS = [(1, 1024), (1, 2048), (2, 4096), (4, 8192), (8, 16384)]
FACTORS = [1000, 1000, 2000, 4000]
ENDLESS = 10**9


class Outcome(NamedTuple):
    shares: dict  # each user's core-seconds, as a fraction of what was due
    busy: float
    wasted: float  # of the work done, the fraction lost to preemption
    jobs: int


def build(machines, chance):
    pool = SimulatedPool(interval=STEP)
    kinds = [(cpus, memory) for cpus, memory, count in MACHINES for _ in range(count)]
    for number in range(machines):
        cpus, memory = kinds[number % len(kinds)]
        arch = '"ARM"' if number % 7 == 0 else '"X86_64"'
        pool.add_machine(cpus, cpus * memory, static=cpus == 1, Arch=arch)
    size = pool.negotiation.machines.size
    users = []
    for number in range(20):
        cpus, memory = JOBS[number % len(JOBS)]
        picky = ' && TARGET.Arch == "X86_64"' if number % 3 == 0 else ""
        seconds = partial(chance.uniform, HOUR, (5 + 3 * (number % 6)) * HOUR)
        options = {"schedd": f"s{number % 3}", "Requirements": REQUIREMENTS + picky}
        users.append(pool.submit(f"u{number}", 0, cpus, memory, seconds, **options))
        pool.edit("factor", f"u{number}", FACTORS[number % len(FACTORS)])
    return pool, users, size


def wanted_cores(number, day, size):
    """Two users want little, two come late, and one takes two days off."""
    if number in (0, 5):
        return size // 60
    if (number in (1, 7) and day < 2) or (number == 2 and 3 <= day < 5):
        return 0
    return ENDLESS


def due_shares(size, wanted, priorities):
    """Inversely proportional to priority; what one cannot use goes to the others."""
    due, left = {}, dict(wanted)
    while left:
        unit = (size - sum(due.values())) / sum(1 / priorities[user] for user in left)
        modest = {user: cores for user, cores in left.items() if cores <= unit / priorities[user]}
        due |= modest or {user: unit / priorities[user] for user in left}
        left = {user: cores for user, cores in left.items() if user not in due}
    return due


def simulate(machines, days=7, seed=1):
    pool, users, size = build(machines, random.Random(seed))
    real = {jobs.submitter: 0.5 for jobs in users}
    due = Counter()
    kept = 0.5 ** (STEP / DAY)
    for step in range(days * DAY // STEP):
        wanted, priorities = {}, {}
        for number, jobs in enumerate(users):
            cores = wanted_cores(number, 7 * step * STEP / (days * DAY), size)
            jobs.waiting = max(0, cores // jobs.ad.integer("RequestCpus") - jobs.running)
            pool.announce(jobs)
            wanted[jobs.submitter] = max(cores, pool.cores[jobs.submitter])
            priorities[jobs.submitter] = real[jobs.submitter] * FACTORS[number % len(FACTORS)]
        before = Counter(pool.core_seconds)
        pool.run(STEP)
        for user, cores in due_shares(size, wanted, priorities).items():
            due[user] += cores * STEP
            used = (pool.core_seconds[user] - before[user]) / STEP
            real[user] = max(0.5, real[user] * kept + used * (1 - kept))
    work = pool.core_seconds.total()
    shares = {user: pool.core_seconds[user] / due[user] for user in real}
    started = sum(jobs.started for jobs in users)
    return Outcome(shares, work / (size * days * DAY), pool.wasted / work, started)


if __name__ == "__main__":
    outcome = simulate(int(sys.argv[1]) if sys.argv[1:] else 1000)
    for user, share in outcome.shares.items():
        print(f"{user:6} {share:7.1%} of what was due")
    print(f"{outcome.jobs} jobs; {outcome.busy:.1%} busy; {outcome.wasted:.1%} lost to preemption")
