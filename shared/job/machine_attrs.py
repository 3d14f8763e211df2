"""`job_machine_attrs`: what a job keeps of the machines that it has run on."""

import re

from ..classad import ClassAd

Recorded = dict[str, bool | int | float | str]

MAX_HISTORY = 100
_NAME = re.compile(r"\w+", re.ASCII)


def names_to_record(job: ClassAd) -> list[str]:
    asked = _NAME.findall(job.short_string("JobMachineAttrs"))
    return list({name.lower(): name for name in asked}.values())


def record(job: ClassAd, slot: ClassAd) -> Recorded:
    values = {name: slot.evaluate(name, job) for name in names_to_record(job)}
    return {name: value for name, value in values.items() if isinstance(value, int | float | str)}
