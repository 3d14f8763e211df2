"""Which of its attributes a running job may set."""

import pytest

from kuntur.scheduler.schedd.jobs import PRIVATE_NAMES
from kuntur.scheduler.schedd.requests import job_checks
from kuntur.scheduler.schedd.requests.chirp import check_settable
from kuntur.scheduler.schedd.requests.session import RequestError
from kuntur.shared.classad import ClassAd
from kuntur.shared.job import reuse, reuse_rules, spooling

OF_REUSE = {*reuse_rules.NAMES, *reuse.SCHEDD_ONLY_ATTRIBUTES} - {"DeferralWindow"}  # not in a key


@pytest.mark.parametrize(
    "name",
    sorted({*spooling.INPUT_NAMES, *spooling.OUTPUT_NAMES, *PRIVATE_NAMES, *OF_REUSE}),
)
def test_a_job_cannot_set_what_is_private_or_decides_its_files_or_its_result(name):
    def edit():
        job_checks.check_edit({name: '"other"'})
        check_settable(ClassAd(), name)

    with pytest.raises(RequestError):
        edit()


@pytest.mark.parametrize("name", ["Progress", "RequestMemory", "TransferRate", "QueueLength"])
def test_a_job_can_set_its_requests_and_its_own_attributes(name):
    check_settable(ClassAd(), name)
