import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.negotiating import SimulatedPool, config_of, policy_of

from kuntur.scheduler.negotiator.accountant import AccountError
from kuntur.shared.collector.machines import Heartbeat
from kuntur.shared.config.config import ConfigError


def running(cores, config=(), **waiting):
    """What each submitter gets of an empty machine. In a name, _ stands for a dot."""
    pool = SimulatedPool(*config)
    pool.add_machine(cores)
    jobs = [pool.submit(name.replace("_", "."), count) for name, count in waiting.items()]
    pool.run()
    return [each.running for each in jobs]


@pytest.mark.slow
@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=2, max_size=4), st.integers(4, 40))
def test_shares_are_inverse_to_priority_across_submit_hosts(factors, cores):
    pool = SimulatedPool()
    pool.add_machine(cores)
    for user, factor in enumerate(factors):
        pool.edit("factor", user, factor)
        for schedd in range(user + 1):
            pool.submit(user, 99, schedd=f"s{schedd}")
    pool.run()
    unit = cores / sum(1 / factor for factor in factors)
    assert pool.cores.total() == cores
    assert all(abs(pool.cores[f"{u}@d"] - unit / f) <= 1 for u, f in enumerate(factors))


def test_what_one_user_cannot_use_goes_to_the_others():
    assert running(12, ann=2, bob=99, cat=99) == [2, 5, 5]


def test_real_priority_follows_the_cores_by_its_half_life():
    pool = SimulatedPool("PRIORITY_HALFLIFE = 100", interval=50)
    pool.add_machine(8)
    pool.submit("ann", 1, cpus=8, seconds=100)
    pool.run(100)
    account = pool.accountant.accounts["ann@d"]
    assert (account.priority, account.core_seconds) == pytest.approx((4.25, 800))
    pool.run(100)
    assert account.priority == pytest.approx(2.125)
    pool.run(1000)
    assert account.priority == 0.5


def test_a_nice_job_gets_only_what_nobody_wants_however_heavy_the_others_are():
    pool = SimulatedPool()
    pool.add_machine(4)
    pool.edit("factor", "ann", 1e14)
    nice, ordinary = pool.submit("nice-user.bob", 9), pool.submit("ann", 3)
    pool.run()
    assert (nice.running, ordinary.running) == (1, 3)


def test_floor_and_ceiling():
    pool = SimulatedPool()
    pool.add_machine(12)
    pool.edit("floor", "ann", 7)
    pool.edit("ceiling", "bob", 1)
    jobs = [pool.submit(user, 99) for user in ("ann", "bob", "cat")]
    pool.run()
    assert [each.running for each in jobs] == [7, 1, 4]


AB = ["GROUP_NAMES = a, b", "GROUP_QUOTA_a = 6", "GROUP_QUOTA_b = 2"]
TREE = [
    "GROUP_NAMES = a, a.x, a.y, b",
    "GROUP_QUOTA_DYNAMIC_a = 0.5",
    "GROUP_QUOTA_DYNAMIC_b = 0.5",
    "GROUP_QUOTA_DYNAMIC_a.x = 0.75",
    "GROUP_QUOTA_DYNAMIC_A.Y = 0.25",
]
SURPLUS = "GROUP_ACCEPT_SURPLUS = true"


@pytest.mark.parametrize(
    ("config", "waiting", "expected"),
    [
        (AB, {"a_ann": 99, "A_bob": 99, "b_cat": 99, "dan": 99}, [3, 3, 2, 8]),
        (AB, {"a_ann": 99, "b_cat": 99}, [6, 2]),
        ([*AB, SURPLUS], {"a_ann": 99, "b_cat": 99}, [12, 4]),
        ([*AB, "GROUP_ACCEPT_SURPLUS_b = true"], {"a_ann": 99, "b_cat": 99}, [6, 10]),
        (TREE, {"a_x_ann": 99, "a_y_bob": 99, "b_cat": 99, "dan": 99}, [6, 2, 8, 0]),
        ([*TREE, SURPLUS], {"a_y_bob": 99, "b_cat": 99}, [8, 8]),
        ([*TREE, "GROUP_ACCEPT_SURPLUS_a.y = true"], {"a_y_bob": 99}, [8]),
        ([*TREE, "GROUP_AUTOREGROUP_a.y = true"], {"a_y_bob": 99}, [16]),
        ([*AB, "GROUP_QUOTA_a = 30"], {"a_ann": 99}, [16]),
        (
            [*AB, "GROUP_QUOTA_a = 30", "NEGOTIATOR_ALLOW_QUOTA_OVERSUBSCRIPTION = false"],
            {"a_ann": 99},
            [15],
        ),
    ],
)
def test_quotas(config, waiting, expected):
    assert running(16, config, **waiting) == expected


def test_names_with_dots_are_settings_like_any_other():
    assert config_of(*TREE, "big.solver_LIMIT = 2").warnings == []


@pytest.mark.parametrize(
    "line",
    [
        "GROUP_NAMES = a.x",
        "GROUP_QUOTA_DYNAMIC_a = 50",
        "GROUP_QUOTA_a.x = many",
        "SOLVER_LIMIT = -1",
        "PREEMPTION_REQUIREMENTS = RemoteUserPrio >",
    ],
)
def test_a_bad_policy_is_refused_with_its_line(line):
    with pytest.raises(ConfigError, match=r"pool\.config\D+2"):
        policy_of("GROUP_NAMES = a", line)


@pytest.mark.parametrize("edit", [("factor", 0.5), ("prio", float("nan")), ("delete", 0)])
def test_a_bad_edit_changes_nothing(edit):
    pool = SimulatedPool()
    with pytest.raises(AccountError):
        pool.edit(edit[0], "ann", edit[1])
    assert pool.accountant.accounts == {}


@pytest.mark.parametrize(("total", "charged"), [("8", 8), ("1000000", 1024)])
def test_a_machine_cannot_charge_more_than_its_size(total, charged):
    pool = SimulatedPool()
    slots = [{"RemoteUser": '"ann@d"', "Cpus": cpus} for cpus in ("-5", "900", "999999")]
    pool.negotiation.machines.update("liar", Heartbeat("i", 1, 1, slots, {}), {"TotalCpus": total})
    pool.run()
    assert pool.accountant.in_use == {"ann@d": charged}


def test_machines_with_gpus_are_taken_last():
    pool = SimulatedPool()
    with_gpus, plain = pool.add_machine(32, TotalGPUs="2"), pool.add_machine(2)
    pool.submit("ann", 3)
    pool.run()
    assert (len(plain.running), len(with_gpus.running)) == (2, 1)


def test_slots_of_one_kind_are_still_told_apart_by_size_and_by_what_their_attributes_read():
    pool = SimulatedPool()
    small = pool.add_machine(1, 512, Good="Secret > 1", Secret="2")
    bad = pool.add_machine(1, 4096, Good="Secret > 1", Secret="0")
    good = pool.add_machine(1, 4096, Good="Secret > 1", Secret="2")
    pool.submit("ann", 3, memory=1024, Requirements="TARGET.Good")
    pool.run()
    assert [len(machine.running) for machine in (small, bad, good)] == [0, 0, 1]
