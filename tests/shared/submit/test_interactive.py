"""What `condor_submit -interactive` makes of a description."""

import itertools

import pytest

from kuntur.shared.classad import ClassAd
from kuntur.shared.config import load_config
from kuntur.shared.submit import Description, SubmitError, SubmitOptions, build


def only_job(text, folder):
    description, options = Description(text).as_interactive(), SubmitOptions(directory=str(folder))
    [cluster] = build(description, load_config(), itertools.count(1).__next__, options)
    [job] = cluster.jobs
    return ClassAd(job, ClassAd(cluster.ad))


def test_only_the_first_job_is_made_and_its_executable_travels(tmp_path):
    text = "executable = /bin/true\nrequest_cpus = $(n)\nqueue 2 n in 3 4\n"
    job = only_job(f"{text}executable = /bin/false\nqueue", tmp_path)
    assert (job.string("Cmd"), job.integer("RequestCpus")) == ("/bin/true", 3)
    assert job.boolean("TransferExecutable", True) and "HasSshd" in job.text("Requirements")


@pytest.mark.parametrize("universe", ["local", "scheduler", "parallel"])
def test_a_universe_without_one_slot_is_refused(tmp_path, universe):
    with pytest.raises(SubmitError, match=f"interactive job cannot be of the {universe}"):
        only_job(f"universe = {universe}\nqueue", tmp_path)
