"""What sbatch's options say of an allocation, and which jobs would fit one."""

import pytest

from kuntur.deploy.borrowed.batch.demand import DemandMeter
from kuntur.deploy.borrowed.batch.slurm import check_arguments, requested_size
from kuntur.deploy.borrowed.batch.system import BatchOptions
from kuntur.shared.collector.machines import AdvertisedMachine, Heartbeat
from kuntur.shared.collector.schedds import Demand
from kuntur.shared.errors import KunturError


def options(arguments="", **more):
    return BatchOptions(4, 2, 3600, 300, arguments.split(), more.pop("env", {}), "tag", **more)


@pytest.mark.parametrize(
    ("arguments", "size"),
    [
        ("-p main --gres-flags=enforce-binding --mem-bind=local", (0, 0)),
        ("--mem=2G --gres=gpu", (2048, 1)),
        ("--mem 500 --gres gpu:a100:2,tmp:9", (500, 2)),
        ("--mem-per-cpu=1g -G3", (4096, 3)),
        ("--gpus-per-node=v100:2 --mem-per-gpu=10G", (20480, 2)),
    ],
)
def test_the_size_is_read_from_the_options(arguments, size):
    assert requested_size(options(arguments)) == size


def test_the_size_is_read_from_sbatchs_variables():
    assert requested_size(options(env={"SBATCH_GRES": "gpu:2"})) == (0, 2)


@pytest.mark.parametrize("arguments", ["--array=1-9", "--wait", "job.sh", "--mem=1G job.sh"])
def test_options_that_would_not_give_one_worker_are_refused(arguments):
    with pytest.raises(KunturError, match=arguments.split()[-1]):
        check_arguments(arguments.split())


def test_options_that_kuntur_overrides_are_named():
    given = ["-N1", "-p", "main", "--time=9", "--time-min=5", "--nodes=2"]
    assert check_arguments(given) == ["--time=9", "--nodes=2"]


def nine_jobs(**ad):
    return Demand("ann", 0, (1, 0), 9, (1, 1), {"Requirements": "true", **ad}, False)


def holds(meter, **ad):
    measured = meter.measure({"x": nine_jobs(**ad)}, [], limit_size=lambda _: 0)
    return sum(jobs.per_allocation for jobs in measured.values())


def test_jobs_count_only_as_far_as_their_concurrency_limits_would_let_them_start():
    running = [{"DynamicSlot": "true", "ConcurrencyLimits": '"db:2"'}]
    machines = [AdvertisedMachine("m", {}, Heartbeat("", 1, 1, running, {}))]
    limits = {"a": "DB:2, web", "b": "db", "c": "db", "d": "web", "e": ""}
    demand = {name: nine_jobs(ConcurrencyLimits=f'"{text}"') for name, text in limits.items()}
    meter = DemandMeter(options(memory=4096), "Slurm", "home")
    measured = meter.measure(demand, machines, {"db": 7, "web": 100}.get)
    waiting = {name: jobs.waiting for name, jobs in measured.items()}
    assert waiting == {"a": 2, "b": 1, "d": 9, "e": 9}


def test_a_job_is_doubted_only_in_what_the_nodes_may_have_until_a_worker_tells():
    meter = DemandMeter(options(memory=4096), "Slurm", "home")
    assert holds(meter) == 4
    assert holds(meter, RequestMemory="2000", AllowedJobDuration="3000") == 2
    assert holds(meter, Requirements="TARGET.HasJava") == 4
    assert not holds(meter, RequestCpus="5")
    assert not holds(meter, RequestGPUs="1")
    assert not holds(meter, AllowedExecuteDuration="3500")
    assert not holds(meter, MaxRuntime="3500")
    assert not holds(meter, Requirements="TARGET.HasJava && TARGET.HasTelescope")

    slot = {"PartitionableSlot": "true", "TotalSlotCpus": "4", "TotalSlotMemory": "1024"}
    ad = {"TotalSlotDisk": "9999999", "Start": "true", "TimeToLive": "5"}
    meter.learn(AdvertisedMachine("m", ad, Heartbeat("", 1, 1, [slot], {})))
    assert holds(meter, AllowedJobDuration="3000") == 4
    assert not holds(meter, RequestMemory="2000")
    assert not holds(meter, Requirements="TARGET.HasJava")
