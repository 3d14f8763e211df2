"""What `kuntur why` says of a job's earlier runs."""

import pytest

from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.client.why.ended import earlier_runs

OOM = "the machine ran out of memory, and its kernel killed the job"
KILLED = {"NumJobStarts": 1, "LastVacateTime": 20, "VacateReason": OOM}


@pytest.mark.parametrize(
    ("values", "told"),
    [
        (KILLED | {"JobStatus": 1, "JobCurrentStartDate": 10}, f"Last time it was evicted: {OOM}."),
        (KILLED | {"JobStatus": 2, "JobLastStartDate": 10}, f"before it was evicted: {OOM}."),
        (KILLED | {"JobStatus": 2, "JobLastStartDate": 30, "ExitCode": 3}, "exited with code 3."),
        ({"JobStatus": 1, "NumStartFailures": 2, "VacateReason": "no disk"}, "2 times: no disk."),
    ],
)
def test_the_end_of_the_run_before_is_told(values, told):
    [sentence] = earlier_runs(ClassAd({name: literal(value) for name, value in values.items()}))
    assert sentence.endswith(told)


def test_a_first_run_has_nothing_to_tell():
    assert not earlier_runs(ClassAd({"JobStatus": "2", "NumJobStarts": "1"}))
