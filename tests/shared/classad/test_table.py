from kuntur.shared.classad import parse
from kuntur.shared.classad.table import AdTable


def table_of(count):
    slots = [{"Name": f'"s{n}"', "Cpus": str(n % 2)} for n in range(count)]
    return AdTable.of_groups([({"Speed": "3"}, slots)], {"name", "cpus", "speed"})


def test_ads_that_agree_in_what_is_read_share_one_evaluation():
    seen = []

    def power(ad):
        seen.append(ad)
        return ad.integer("Cpus") * ad.integer("Speed")

    assert list(table_of(100).map(power, "Cpus * Speed")) == [0, 3] * 50
    assert len(seen) == 2


def test_a_random_number_is_drawn_for_each_ad():
    assert len(set(table_of(20).map(parse("random()").evaluate, "random()"))) > 1
