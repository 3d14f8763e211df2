"""Time one full negotiation cycle with no brokers: python tests/benchmarks/scale_cycle.py --help

It has the machines and jobs of `scale_pool`, but no one answers the offers.
"""

import gc
import itertools
import tempfile
import time
import types

import campus_site
import click
from simulated_machines import SimulatedMachine, machine_models

from kuntur.scheduler.negotiator.negotiation import Negotiation
from kuntur.scheduler.negotiator.policy import NegotiatorPolicy
from kuntur.shared.classad import ClassAd, references
from kuntur.shared.collector.machines import Heartbeat
from kuntur.shared.collector.schedds import Demand
from kuntur.shared.config import config_from_text
from kuntur.shared.submit import Description, build

_SIGNIFICANT = (
    *("Requirements", "Rank", "ConcurrencyLimits"),
    *("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs", "Project"),
)


def waiting_pool(size, partitionable=True):
    """A negotiator that knows of empty machines and of a full queue."""
    config, site = config_from_text(), campus_site.machines(size)
    negotiation = Negotiation(1, NegotiatorPolicy.read(config), {})
    with tempfile.TemporaryDirectory() as folder:
        models = machine_models(folder)
    for hardware in site:
        fleet = types.SimpleNamespace(redis=None)
        machine = SimulatedMachine(hardware, models[hardware.policy], fleet)
        machine.arrange(partitionable)
        heartbeat = Heartbeat("i", 1, 1, machine.slots.ads(), {})
        negotiation.machines.update(machine.name, heartbeat, machine.ad.own())
    demands = _demands(site, config)
    negotiation.begin_interval({"schedd": dict(demands)}, time.time())
    negotiation.pool.limits.report("schedd", {}, time.time())
    return negotiation


def _demands(site, config):
    numbers = itertools.count(1)
    for commands, count in campus_site.jobs(site):
        description = Description.from_mapping(commands | {"executable": "/bin/true"})
        [cluster] = build(description, config, numbers.__next__)
        job = ClassAd(cluster.ad | cluster.jobs[0])
        ad = {name: job.find(name) for name in references(job, _SIGNIFICANT)[0] if name in job}
        user = f"{commands['accounting_group_user']}@campus.example"
        yield str(cluster.id), Demand(user, 0, (cluster.id, 0), count, (1, 1), ad, False)


def run_cycle(negotiation):
    """Return the number of offers."""
    offers = 0
    while True:
        by_schedd = negotiation.make_offers(time.time())
        offers += sum(len(message.offers) for message in by_schedd.values())
        if negotiation.is_cycle_complete:
            return offers


@click.command()
@click.argument("machines", default=5000)
@click.option("--static", is_flag=True, help="Give each machine one static slot.")
def main(machines, static):
    """Fill so many machines, by default 5000, with the jobs of 100 users."""
    gc.set_threshold(50_000, 20, 100)  # as the negotiator does
    negotiation = waiting_pool(machines, not static)
    began = time.process_time()
    offers = run_cycle(negotiation)
    seconds, cores = time.process_time() - began, sorted(negotiation.machines.cores.values())
    click.echo(
        f"{offers:,} matches in {seconds:.2f} CPU seconds, for {sum(cores):,} of "
        f"{negotiation.machines.size:,} cores; each user has {cores[0]:,} to {cores[-1]:,}"
    )


if __name__ == "__main__":
    main()
