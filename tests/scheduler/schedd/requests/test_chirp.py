"""Which attributes a running job, or a machine in its name, may set."""

import importlib
import pkgutil
import re

import pytest

import kuntur.shared.job
from kuntur.scheduler.schedd.jobs import PRIVATE_NAMES
from kuntur.scheduler.schedd.requests import job_checks
from kuntur.scheduler.schedd.requests.chirp import check_settable
from kuntur.scheduler.schedd.requests.session import RequestError
from kuntur.shared.classad import ClassAd
from kuntur.shared.job import reuse, reuse_rules, spooling

OF_REUSE = {*reuse_rules.NAMES, *reuse.SCHEDD_ONLY_ATTRIBUTES} - {"DeferralWindow"}  # not in a key

# They only report, belong to a machine's ad, or are the job's to adjust.
HARMLESS = """
LastRunEndTime HasCheckpointing NoCheckpointingReason Progress QuietSeconds OutputDelayReason
GlibcVersion PythonVersions SetAside FileTransferPlugins FileTransferPluginLifetime
LeaveJobInQueue AutoRequestMemory
"""


def is_settable(name, job=()):
    try:
        job_checks.check_edit({name: "1"})
        check_settable(ClassAd(dict(job)), name)
    except RequestError:
        return False
    return True


@pytest.mark.parametrize(
    "name",
    sorted({*spooling.INPUT_NAMES, *spooling.OUTPUT_NAMES, *PRIVATE_NAMES, *OF_REUSE}),
)
def test_a_job_cannot_set_what_is_private_or_decides_its_files_or_its_result(name):
    assert not is_settable(name)


@pytest.mark.parametrize("name", ["Progress", "RequestMemory", "TransferRate", "QueueLength"])
def test_a_job_can_set_its_requests_and_its_own_attributes(name):
    assert is_settable(name)


def test_a_new_attribute_is_refused_or_known_to_be_harmless():
    package = kuntur.shared.job
    names = {
        value
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for constant, value in vars(importlib.import_module(module.name)).items()
        if constant.isupper() and isinstance(value, str) and re.fullmatch(r"[A-Z]+[a-z]\w+", value)
    }
    assert "AWSCredentialsFile" in names
    assert sorted(filter(is_settable, names - set(HARMLESS.split()))) == []


@pytest.mark.parametrize("text", ['"data/$$([MY.Sample])"', 'strcat("data/", Sample)'])
def test_no_file_is_chosen_through_another_attribute(text):
    assert is_settable("Sample", {"TransferInput": '"data/Sample"'})
    assert not is_settable("Sample", {"TransferInput": text})
