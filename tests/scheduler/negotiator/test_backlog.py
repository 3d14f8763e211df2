import pytest
from msgspec.structs import replace
from support.negotiating import SimulatedPool

from kuntur.scheduler.negotiator import backlog_rules
from kuntur.shared.collector.machines import BacklogRequest, Heartbeat, HeldAttempts
from kuntur.shared.matching.fit import fit
from kuntur.shared.protocol.matching import Grant, Grants


class Scene:
    """Ann's jobs fill a machine of four cores, which would like a backlog of 20."""

    def __init__(self, *config, count=100, **ad):
        self.pool = SimulatedPool(*config)
        self.machine = self.pool.add_machine(4)
        self.jobs = self.pool.submit("ann", count, **ad)
        self.name = self.request(self.jobs).backlog
        self.pool.run()
        self._beat, self._mark = 1, 1000
        self.advertise(0)

    def request(self, jobs):
        return self.pool.negotiation.requests.find("s", jobs.name)

    def advertise(self, waiting):
        self._beat += 1
        appetite = BacklogRequest("s", self.name, "slot1@m0", waiting, 20)
        marks = {"s": HeldAttempts(self._mark, [])}
        beat = Heartbeat("i", self._beat, 1, self.machine.slots(), marks, [appetite])
        self.pool.negotiation.machines.update("m0", beat)

    def tend(self):
        by_schedd, recalls = self.pool.negotiation.review_backlogs(self.pool.now)
        offers = [offer for each in by_schedd.values() for offer in each.offers]
        return offers, [recall.reason for _, recall in recalls]

    def fill(self):
        grants = []
        for offer in self.tend()[0]:
            attempts = range(self._mark + 1, self._mark + 1 + offer.backlog)
            self._mark += offer.backlog
            (jobs := self.pool.jobs[offer.autocluster]).waiting -= offer.backlog
            self.pool.announce(jobs)
            grants += [Grant(offer.id, n, int(jobs.name), n, {}) for n in attempts]
        answer = Grants(1, grants, [], {}, {}, (1, 0))
        matches = self.pool.negotiation.take_grants("s", answer, self.pool.now)["m0"].matches
        self.advertise(len(matches))
        return matches


def test_a_backlog_is_filled_once_and_again_when_it_runs_low():
    scene = Scene()
    assert [match.is_backlog for match in scene.fill()] == [True] * 20
    scene.advertise(19)
    assert scene.tend() == ([], [])
    scene.advertise(5)
    assert [offer.backlog for offer in scene.tend()[0]] == [15]
    assert scene.tend() == ([], [])


def test_a_declined_refill_is_not_offered_again_until_the_next_heartbeat():
    scene = Scene()
    [offer], _ = scene.tend()
    scene.pool.negotiation.take_grants("s", Grants(1, [], [offer.id], {}, {}, (1, 0)), 0)
    assert scene.tend() == ([], [])
    scene.advertise(0)
    assert len(scene.fill()) == 20


def test_jobs_under_a_concurrency_limit_get_none():
    assert Scene(ConcurrencyLimits='"licence"').tend() == ([], [])


@pytest.mark.parametrize(
    ("user", "ad", "is_recalled"),
    [
        ("ann", {"JobPrio": "1"}, True),
        ("ann", {"JobPrio": "-1"}, False),
        ("ann", {"Later": "true"}, False),
        ("bob", {}, True),
        ("bob", {"cpus": 4}, True),
        ("bob", {"cpus": 5}, False),
        ("bob", {"Requirements": "false"}, False),
        ("nice-user.bob", {}, False),
    ],
)
def test_it_is_recalled_for_just_those_who_would_get_its_slots(user, ad, is_recalled):
    scene = Scene()
    scene.fill()
    scene.pool.submit(user, 1, **ad)
    assert scene.tend()[1] == ["a job that comes before it is waiting"] * is_recalled


def test_kinds_that_alternate_in_a_cluster_stop_refills_but_recall_nothing():
    scene = Scene()
    other = scene.pool.submit("ann", 100, cpus=2)

    def set_oldest(jobs, proc, **changes):
        requests = scene.pool.negotiation.requests
        demand = replace(requests.find("s", jobs.name).demand, first=(1, proc), **changes)
        requests.update("s", {jobs.name: demand})

    set_oldest(scene.jobs, 10)
    set_oldest(other, 11)
    scene.fill()
    set_oldest(scene.jobs, 50)
    scene.advertise(5)
    assert scene.tend() == ([], [])
    set_oldest(other, 0, waiting=0)
    assert scene.pool.negotiation.requests.find("s", other.name).demand.first == (1, 11)
    set_oldest(other, 3, waiting=1)
    assert scene.tend()[1] == ["a job that comes before it is waiting"]


def test_jobs_of_other_sizes_and_requirements_share_it_oldest_first():
    scene = Scene(count=4)
    for n in range(1, 30):
        scene.pool.submit("ann", 1, memory=3000 - 100 * n, Requirements=f"Memory > {n}")
    matches = scene.fill()
    assert [(each.cluster, each.backlog) for each in matches] == [
        (n, scene.name) for n in range(1, 21)
    ]
    scene.advertise(2)
    waiting = [each.autocluster for each in scene.pool.negotiation.requests if each.backlogged]
    assert waiting == ["19", "20"]


@pytest.mark.parametrize(
    ("ad", "sent"),
    [
        ({"memory": 8192}, [1, 2, 3]),
        ({"memory": 8193}, [1, 3]),
        ({"Requirements": "false"}, [1, 3]),
        ({"JobPrio": "-1"}, [1, 3]),
        ({"RequestGPUs": "1"}, [1, 3]),
        ({"cpus": 2}, [1]),
        ({"RequestCpus": "Wanted", "Wanted": "1"}, [1]),
        ({"ConcurrencyLimits": '"licence"'}, [1]),
    ],
)
def test_a_refill_stops_at_a_job_that_could_run_there_and_may_not_join(ad, sent):
    scene = Scene(count=4)
    for each in ({}, ad, {}):
        scene.pool.submit("ann", 1, **each)
    assert [match.cluster for match in scene.fill()] == sent


def test_a_job_that_needs_a_long_jobs_memory_stays_where_it_can_earn_a_reservation():
    scene = Scene(count=1, memory=4096)
    scene.pool.run(60)
    scene.pool.submit("ann", 3)
    scene.pool.match()
    scene.advertise(0)
    for memory in (4096, 4097, 128):
        scene.pool.submit("ann", 1, memory=memory)
    assert [match.cluster for match in scene.fill()] == [2]


@pytest.mark.parametrize(("memory", "sent_again"), [(2048, 1), (2049, 0)])
def test_a_job_that_needs_the_room_of_several_is_not_sent_a_second_time(memory, sent_again):
    scene = Scene(count=4, memory=2048)
    large = scene.pool.submit("ann", 1, memory=memory)
    assert len(scene.fill()) == 1
    scene.advertise(0)
    large.waiting = 1
    scene.pool.announce(large)
    assert len(scene.tend()[0]) == sent_again


def test_jobs_that_cannot_run_there_are_not_checked_at_each_refill(monkeypatch):
    scene = Scene(count=4)
    for _ in range(10):
        scene.pool.submit("ann", 1, Requirements="false")
    scene.pool.submit("ann", 100)
    scene.fill()
    scene.advertise(0)
    checks = []
    monkeypatch.setattr(backlog_rules, "checked_fit", lambda *ads: checks.append(1) or fit(*ads))
    assert (len(scene.fill()), len(checks)) == (20, 1)


@pytest.mark.parametrize(("seconds", "started"), [(0, 1), (2, 0)])
def test_a_free_slot_goes_to_a_later_job_only_while_the_backlog_is_fresh(seconds, started):
    scene = Scene(count=7)
    scene.fill()
    scene.pool.now += seconds
    later = scene.pool.submit("ann", 1, memory=256)
    scene.pool.add_machine(1)
    scene.pool.match()
    assert later.started == started


def test_users_who_have_their_shares_keep_their_backlogs():
    scene = Scene()
    scene.pool.submit("bob", 100)
    scene.pool.add_machine(4)
    scene.pool.match()
    assert scene.pool.cores == {"ann@d": 4, "bob@d": 4}
    assert len(scene.fill()) == 20


def test_a_lowered_ceiling_recalls_it():
    scene = Scene()
    scene.fill()
    scene.pool.edit("ceiling", "ann", 3)
    assert scene.tend() == ([], ["its user is over a ceiling or a quota"])


def test_a_free_slot_is_kept_for_a_backlogged_job_until_that_is_back():
    scene = Scene(count=7)
    scene.fill()
    lesser = scene.pool.submit("ann", 1, JobPrio="-1")
    scene.pool.add_machine(1)
    scene.pool.match()
    assert (lesser.started, scene.tend()) == (0, ([], ["a slot is free elsewhere"]))
    scene.jobs.waiting = 3
    scene.pool.announce(scene.jobs)
    offers, _ = scene.tend()
    assert [(offer.autocluster, offer.machine) for offer in offers] == [(scene.jobs.name, "m1")]


def test_a_cycle_that_is_cut_short_says_so_even_if_its_offers_are_withheld(monkeypatch):
    monkeypatch.setattr("kuntur.scheduler.negotiator.negotiation._MATCHES_PER_PART", 2)
    scene = Scene(count=7)
    scene.fill()
    scene.pool.add_machine(4)
    negotiation = scene.pool.negotiation
    for is_whole in (False, True):
        assert negotiation.make_offers(scene.pool.now) == {}
        assert negotiation.is_cycle_complete == is_whole


def test_a_machine_that_ignores_a_recall_keeps_no_slot_from_others():
    scene = Scene(count=7)
    scene.fill()
    scene.pool.add_machine(1)
    scene.pool.match()
    scene.tend()
    scene.pool.now += 2
    scene.advertise(1000)
    offers = scene.tend()[0] + scene.tend()[0]
    assert [offer.machine for offer in offers] == ["m1"]
    assert scene.pool.negotiation.requests.find("s", scene.jobs.name).backlogged == 0
