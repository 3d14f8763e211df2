"""The machines and the waiting jobs of a large campus, drawn from a seed."""

import random
from typing import NamedTuple

USERS = 100
KINDS_PER_USER = 5
_PROJECTS = 20
_DEMAND = 2  # times the cores that there are
_CORES = (8, 8, 16, 16, 16, 24, 32, 32)
_JOB_CORES = (1, 2, 4, 4, 8, 8, 8, 16)
# What the owner of each sort of machine has configured, and how many in a hundred are so.
POLICIES = {
    "server": ("", 80),
    "gpu": ("", 5),
    "desktop": ("use POLICY : Desktop", 5),
    "owned": ("RANK = TARGET.Project =?= MY.OwnedBy", 5),
    "picky": ("START = TARGET.Project =?= MY.OwnedBy || TARGET.RequestMemory <= 8192", 5),
    "express": ("START = TARGET.Express =?= true", 0),
}
EXPRESS_JOB = {"+Express": "true", "requirements": "TARGET.IsExpress", "request_memory": "128"}


class Hardware(NamedTuple):
    name: str
    policy: str
    resources: dict
    attributes: dict


def machines(count):
    """The last is kept for express jobs, so that a full pool still has room for one."""
    chance = random.Random(1)
    sorts = [name for name, (_, share) in POLICIES.items() for _ in range(share)]
    policies = [*(sorts[number * 37 % 100] for number in range(count - 1)), "express"]
    return [_machine(f"node{n}.campus.example", each, chance) for n, each in enumerate(policies)]


def _machine(name, policy, chance):
    cores = {"desktop": 4, "express": 64}.get(policy) or chance.choice(_CORES)
    resources = {
        "Cpus": cores,
        "Memory": cores * chance.choice((2048, 4096, 4096, 8192)) - chance.randrange(200, 900),
        "Disk": chance.randrange(10**8, 2 * 10**9),
    } | ({"GPUs": 4} if policy == "gpu" else {})
    attributes = {
        "Machine": name,
        "FileSystemDomain": name,
        "MachineResources": " ".join(resources),
        "OpSysAndVer": chance.choice(("AlmaLinux9", "AlmaLinux9", "Ubuntu24")),
        "KFlops": chance.randrange(10**6, 3 * 10**6),
        "HasAvx512": chance.random() < 0.4,
        "OwnedBy": f"project{chance.randrange(_PROJECTS)}",
        "IsExpress": policy == "express",
        "KeyboardIdle": chance.randrange(3000),
        **{f"Total{resource}": amount for resource, amount in resources.items()},
    }
    return Hardware(name, policy, resources, attributes)


def jobs(site):
    """Submit commands and a count for each kind of job. Each kind asks for as many cores."""
    chance = random.Random(2)
    cores = sum(machine.resources["Cpus"] for machine in site)
    for number in range(USERS * KINDS_PER_USER):
        user, cpus = number % USERS, chance.choice(_JOB_CORES)
        commands = {
            "accounting_group_user": f"user{user}",
            "+Project": f'"project{user % _PROJECTS}"',
            "request_cpus": str(cpus),
            "request_memory": str(cpus * chance.randrange(500, 4000, 100)),
            "request_disk": f"{chance.randrange(1, 20)}GB",
            **_wishes(chance, site),
        }
        yield commands, max(1, _DEMAND * cores // (USERS * KINDS_PER_USER * cpus))


def _wishes(chance, site):
    weighted = [
        (55, {}),
        (10, {"requirements": 'OpSysAndVer == "AlmaLinux9"'}),
        (10, {"requirements": "HasAvx512"}),
        (5, {"requirements": f'Machine != "{chance.choice(site).name}"'}),
        (8, {"rank": "KFlops"}),
        (4, {"rank": "Memory"}),
        (5, {"request_gpus": "1"}),
        (3, {"concurrency_limits": "licence"}),
    ]
    weights, wishes = zip(*weighted, strict=True)
    return chance.choices(wishes, weights)[0]
