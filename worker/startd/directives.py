"""Administrators' orders, which come by way of a schedd: condor_drain and condor_vacate."""

import time
from fnmatch import fnmatchcase

import structlog

from ...shared.config import Config
from ...shared.config.settings import containment, pool
from ...shared.job.guests import guest_name
from ...shared.protocol.orders import CancelDrain, Directive, Drain, VacateSlots
from ...shared.protocol.reports import Answered
from .attempts import Attempts
from .memory import Draining
from .steward import Steward

_MAX_REASON_CHARACTERS = 1000

log = structlog.get_logger()


class Directives:
    def __init__(
        self, steward: Steward, attempts: Attempts, incarnation: str, config: Config
    ) -> None:
        self._steward = steward
        self._attempts = attempts
        self._incarnation = incarnation
        self.configure(config)

    def configure(self, config: Config) -> None:
        # Not TRUST_UID_DOMAIN: that would hand the machine to every schedd that flocks here.
        self._obeyed = [config[pool.SCHEDD_NAME], *config[containment.UID_DOMAIN_SCHEDDS]]

    def obey(self, schedd: str, directive: Directive) -> Answered:
        try:
            error = self._objection(schedd, directive) or self._carry_out(directive)
        except OSError as trouble:
            error = f"it cannot store the order: {trouble}"
        log.info("directed", schedd=schedd, kind=type(directive).__name__, error=error or None)
        return Answered(directive.request, error)

    def _objection(self, schedd: str, directive: Directive) -> str:
        if guest_name(schedd) is not None:
            return "it takes no orders from a schedd of another pool"
        if not any(fnmatchcase(schedd.lower(), pattern.lower()) for pattern in self._obeyed):
            return f"it takes no orders from {schedd}, which is not in its UID_DOMAIN_SCHEDDS"
        if directive.incarnation != self._incarnation:
            return "its startd has just restarted; try again"
        return ""

    def _carry_out(self, directive: Directive) -> str:
        steward = self._steward
        match directive:
            case Drain(request, _, speed, reason, then):
                reason = reason[:_MAX_REASON_CHARACTERS]
                steward.set_drain(Draining(str(request), speed, reason, then, int(time.time())))
            case CancelDrain(drain=wanted) if steward.drain:
                if wanted not in ("", steward.drain.id):
                    return f"its drain has the request id {steward.drain.id}"
                steward.set_drain(None)
            case VacateSlots(slots=slots, at_once=at_once):
                starters = [
                    each for each in self._attempts if each.assignment.claim.name in (slots or ())
                ]
                everyone = list(self._attempts)
                steward.dismiss(everyone if slots is None else starters, at_once=at_once)
        return ""
