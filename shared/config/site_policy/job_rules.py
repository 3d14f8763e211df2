"""What a site asks of jobs: its transforms, its submit requirements and the attributes it fixes."""

import re
from collections.abc import Iterator
from typing import NamedTuple, Self, TypeVar

from ...classad import ClassAd, is_true, parse
from ...macros import Definition, MacroError
from ..setting import Setting
from ..settings import site_policy as settings
from ..table import ConfigTable
from .transforms import JobTransform

T = TypeVar("T")

_IDENTITY = frozenset({"clusterid", "procid", "owner", "user", "globaljobid", "qdate", "mytype"})
_RULE = re.compile(r"(SUBMIT_REQUIREMENT|JOB_TRANSFORM)_(?!NAMES$)(\w+?)(_REASON|_IS_WARNING)?")


class SubmitRequirement(NamedTuple):
    """A condition on jobs. As in HTCondor, MY is the schedd and TARGET is the job."""

    name: str
    condition: str
    reason: str
    is_warning: bool

    def objection(self, job: ClassAd, schedd: ClassAd) -> str | None:
        """What to tell the user, or None if the job meets the condition."""
        my = ClassAd(schedd.own(), job)  # so that MY.RequestMemory also does what was meant
        value = parse(self.condition).evaluate(my, job)
        if is_true(value):
            return None
        reason = parse(self.reason).evaluate(my, job)
        if isinstance(reason, str) and reason:
            return reason
        outcome = "not met" if isinstance(value, int | float) else "evaluated to non-boolean"
        return f"Submit requirement {self.name} {outcome}."


class JobRules(NamedTuple):
    """The rules of one configuration."""

    transforms: tuple[JobTransform, ...]
    requirements: tuple[SubmitRequirement, ...]
    immutable: frozenset[str]  # names of attributes, in lower case
    protected: frozenset[str]

    @classmethod
    def read(cls, table: ConfigTable) -> Self:
        transforms = tuple(
            JobTransform(definition, table)
            for _, definition in _listed(table, settings.JOB_TRANSFORM_NAMES)
        )
        for transform in transforms:
            if fixed := transform.assigned & _IDENTITY:
                name, location = transform.definition.name, transform.definition.location
                raise MacroError(f"{name}: only the schedd sets {min(fixed)}", location)
        requirements = tuple(
            SubmitRequirement(
                name,
                _value(table, settings.SUBMIT_REQUIREMENT.member(name)) or "undefined",
                _value(table, settings.SUBMIT_REQUIREMENT_REASON.member(name)) or "undefined",
                _value(table, settings.SUBMIT_REQUIREMENT_IS_WARNING.member(name)),
            )
            for name, _ in _listed(table, settings.SUBMIT_REQUIREMENT_NAMES)
        )
        immutable, protected = (
            frozenset(
                name.lower().removeprefix("+").removeprefix("my.") for name in _value(table, each)
            )
            for each in (settings.IMMUTABLE_JOB_ATTRS, settings.PROTECTED_JOB_ATTRS)
        )
        return cls(transforms, requirements, immutable, protected)


def unlisted_rules(table: ConfigTable) -> Iterator[str]:
    """Warnings about requirements and transforms that are defined, but not in force."""
    for definition in table:
        if rule := _RULE.fullmatch(definition.name.upper()):
            names = f"{rule[1]}_NAMES"
            listed = f"{table.lookup(names)} {table.lookup(f'SCHEDD.{names}')}".upper()
            if rule[2] not in re.findall(r"\w+", listed):
                where = f"{definition.location}: {definition.name}"
                yield f"{where} has no effect, since {names} does not list it"


def _listed(table: ConfigTable, names: Setting[list[str]]) -> Iterator[tuple[str, Definition]]:
    for name in {each.upper(): each for each in _value(table, names)}.values():
        member = names.name.removesuffix("NAMES") + name
        definition = table.assigned(member) or table.assigned(f"SCHEDD.{member}")
        if definition is None or not definition.value.strip():
            listing = table.assigned(names.name)
            raise MacroError(
                f"{names.name} lists {name}, but {member} is not defined",
                listing.location if listing else None,
            )
        yield name, definition


def _value(table: ConfigTable, setting: Setting[T]) -> T:
    return setting.kind((table.lookup(setting.name) or "").strip() or setting.default)
