from kuntur.scheduler.negotiator.significant import (
    KEPT_INTERVALS,
    AnnouncedNames,
    NamesReadByMachines,
)
from kuntur.shared.classad import ClassAd


def test_a_name_counts_while_any_machine_reads_it():
    read = NamesReadByMachines()
    for machine in "abc":
        read.update(machine, ClassAd({"Requirements": "TARGET.ProcId >= 0"}), [{}])
    read.update("a", ClassAd({"Requirements": "true"}), [{}])
    read.remove("b")
    assert "procid" in read.names
    read.remove("c")
    assert "procid" not in read.names


def test_a_machine_that_is_drained_still_reads_what_its_start_does():
    read = NamesReadByMachines()
    read.update("a", ClassAd({"Requirements": "false", "Start": "Lab == 1"}), [{}])
    assert "lab" in read.names


def test_a_name_is_dropped_only_after_several_intervals_in_a_row_without_a_reader():
    announced = AnnouncedNames(["inherited"])
    assert announced.add({"lab"}) == {"lab"}
    for _ in range(KEPT_INTERVALS):
        assert announced.end_interval() == []
    assert not announced.add({"lab"})
    assert announced.end_interval() == ["inherited"]
    dropped = [announced.end_interval() for _ in range(KEPT_INTERVALS)]
    assert dropped[-1] == ["lab"] and not any(dropped[:-1])
    assert announced.add({"lab"}) == {"lab"}
