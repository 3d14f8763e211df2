import sys

from kuntur.shared.attempt.launching import ad_file
from kuntur.shared.classad import ClassAd
from kuntur.shared.classad.formats import old_line


def test_an_ads_file_has_each_attribute_once_and_as_it_is_now():
    cluster = ClassAd({"Cmd": '"a"', "Prio": "1"}, ClassAd({"PRIO": "0", "Old": "true"}))
    job = ClassAd({"prio": "2", "Name": '"\udcff"'}, cluster)
    assert ad_file(job).splitlines()[:3] == [b"Old = true", b'Cmd = "a"', b"prio = 2"]
    cluster.set("Cmd", "b")
    assert b'Cmd = "b"\n' in ad_file(job) and ad_file(job).count(b"\n") == 4


def test_a_jobs_long_text_is_not_remembered_here():
    text = f'"{"x" * 2**16}"'
    ad = ClassAd({"Args": text})
    old_line("Args", text)  # the parser has a cache of its own, bounded in size
    holders = sys.getrefcount(text)
    assert ad_file(ad) == f"Args = {text}\n".encode()
    assert sys.getrefcount(text) == holders
