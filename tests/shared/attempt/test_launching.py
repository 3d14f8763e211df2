import errno
import sys

import pytest
from support.agents import in_event_loop

from kuntur.shared.agent.launching import ad_file
from kuntur.shared.agent.types import Launch, SpawnError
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


@in_event_loop
async def test_a_start_is_answered_while_the_job_runs(agent):
    ending = await agent.run(Launch("lasting", ["/bin/sleep", "600"], {}, "/"))
    agent.kill("lasting")
    assert (await agent.wait(ending)).signal == 9
    await agent.close()


@pytest.mark.parametrize("env", [{"A=B": "c"}, {"A": "b\0C=d"}])
@in_event_loop
async def test_an_environment_that_cannot_be_passed_is_refused(agent, env):
    with pytest.raises(SpawnError) as failure:
        await agent.run(Launch("refused", ["/bin/true"], env, "/"))
    assert (failure.value.step, failure.value.errno) == ("exec", errno.EINVAL)
    await agent.close()
