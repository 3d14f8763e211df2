"""Like clusters share an ad on their way to a machine, and no job is changed by that."""

import random

from kuntur.scheduler.schedd.grant_ads import share_cluster_ads
from kuntur.shared.classad import ClassAd
from kuntur.shared.protocol.matching import Grant


def received(grants, clusters):
    """What a machine sees of each job, and all the values that it is sent with it."""
    seen = []
    for grant in grants:
        shared = clusters[grant.cluster]
        job = ClassAd(grant.ad, ClassAd(shared))
        texts = {name: job.text(name) for name in ("ClusterId", "Owner", "A", "B", "C")}
        seen.append((texts, {*shared.values(), *grant.ad.values()}))
    return seen


def test_a_machine_gets_each_job_whole_and_nothing_of_another():
    dice = random.Random(1)
    for _ in range(200):
        clusters, grants = {}, []
        for number in range(dice.randint(1, 6)):
            values = {name: name + dice.choice("1112") for name in dice.choice(["AB", "BA", "ABC"])}
            clusters[number] = {"ClusterId": str(number), "Owner": dice.choice("uuv")} | values
            for proc in range(dice.choice([1, 1, 2])):
                own = dict.fromkeys(dice.choice(["", "A", "b", "C"]), f"own{number}")
                grants.append(Grant(0, len(grants), number, proc, own))
        before = received(grants, clusters)
        share_cluster_ads(grants, clusters)
        for (job, sent), (was, was_sent) in zip(received(grants, clusters), before, strict=True):
            assert job == was
            assert sent <= was_sent


def test_the_nodes_of_a_dag_have_one_ad():
    clusters = {number: {"ClusterId": str(number), "Cmd": '"x"'} for number in (4, 5)}
    grants = [Grant(0, number, number, 0, {}) for number in clusters]
    share_cluster_ads(grants, clusters)
    assert clusters == {4: {"Cmd": '"x"'}}
    assert [grant.ad for grant in grants] == [{"ClusterId": "4"}, {"ClusterId": "5"}]
