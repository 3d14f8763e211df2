"""The CPU time that a site's policy adds to the submission of 100,000 jobs."""

import time

from kuntur.scheduler.schedd.requests.site_policy import ClusterPolicy
from kuntur.shared.classad import ClassAd
from kuntur.shared.config import config_from_text
from kuntur.shared.config.site_policy.job_rules import JobRules

JOBS = 100_000
CLUSTER = {"ClusterId": "1", "Owner": '"ann"', "RequestMemory": "100", "Requirements": "true"}
POLICY = """
SUBMIT_REQUIREMENT_NAMES = R
SUBMIT_REQUIREMENT_R = RequestMemory <= 4096 && {}
JOB_TRANSFORM_NAMES = T
JOB_TRANSFORM_T @=end
    DEFAULT AllowedExecuteDuration 3600
    SET Requirements ($(MY.Requirements)) && TARGET.HasScratch
    EVALSET Tag strcat("physics.", {})
@end
"""
CASES = {
    "Both read only what the jobs share": ("true", "Owner"),
    "The requirement reads each job's arguments": ("size(Args) < 99", "Owner"),
    "The transform does": ("true", "Args"),
}

if __name__ == "__main__":
    for title, parts in CASES.items():
        rules = JobRules.read(config_from_text(POLICY.format(*parts)).table)
        jobs = [{"ProcId": str(n), "Args": f'"{n}"', "Out": f'"out.{n}"'} for n in range(JOBS)]
        began = time.process_time()
        policy = ClusterPolicy(rules, ClassAd(CLUSTER), ClassAd())
        for own in jobs:
            policy.admit(own)
        print(f"{title}: {time.process_time() - began:.1f} s")
