"""How names and constraints choose hosts."""

import pytest

from kuntur.deploy.home import PoolError
from kuntur.deploy.targets import TargetHost, host_named, satisfies
from kuntur.shared.classad import ClassAd

HOSTS = [TargetHost(name, frozenset()) for name in ("n1.lab", "n10.lab", "n2.lab", "n2.annex")]


@pytest.mark.parametrize("typed", ["n1", "N1.Lab", "n1.lab.", "slot1_2@n1", "<n1.lab:0?alias=x>"])
def test_a_host_goes_by_several_names(typed):
    assert host_named(typed, HOSTS).name == "n1.lab"


def test_a_name_never_means_a_host_that_only_resembles_it():
    assert [host_named(typed, HOSTS) for typed in ("n", "", "n1.l", "*")] == [None] * 4
    with pytest.raises(PoolError, match="could be any of"):
        host_named("n2", HOSTS)


def test_a_constraint_sees_the_slots_and_the_hosts_true_name():
    slots = [ClassAd({"Name": '"slot1@n1"', "Machine": '"cm"', "HasGpu": "true"})]
    assert satisfies("n1", slots, 'HasGpu && Name == "n1" && Machine == "n1"', "")
    assert satisfies("n1", slots, 'Name == "slot1@n1"', "startd")
    assert not satisfies("n1", slots, "HasGpu =!= true", "")
    assert satisfies("n1", [], 'Machine == "n1"', "startd")
    assert not satisfies("n1", [], "HasGpu", "")
