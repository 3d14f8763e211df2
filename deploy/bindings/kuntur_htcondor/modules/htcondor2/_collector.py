"""`Collector`: the ads of a pool's machines, schedds and users."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from classad2 import ClassAd

from kuntur.shared import classad as core
from kuntur.shared import client
from kuntur.shared.client import AdKind
from kuntur.shared.client.slot_ads import is_named
from kuntur.shared.version import CONDOR_VERSION

from ._enums import AdType, DaemonType
from ._errors import HTCondorLocateError, htcondor_errors, missing, refuse
from ._param import param
from ._schedd import POOL_ATTRIBUTE, Constraint, attribute_names, constraint_text

_KINDS: dict[AdType, list[AdKind]] = {
    AdType.Startd: ["slots"],
    AdType.Slot: ["slots"],
    AdType.Schedd: ["schedds"],
    AdType.Submitter: ["submitters"],
    AdType.Any: ["slots", "schedds", "submitters"],
    AdType.Collector: [],
    AdType.Accounting: [],
}
_LOCATION = ["Name", "Machine", "MyType", "MyAddress", "CondorVersion", "CondorPlatform"]


class Collector:
    """This host's pool, or one that it flocks to. Questions go through this host's schedd."""

    _ad_type: ClassVar[type[ClassAd]] = ClassAd

    def __init__(
        self, pool: str | Mapping[str, Any] | Sequence[str] | None = None, security: object = None
    ) -> None:
        if security is not None:
            refuse("security contexts", "The kernel tells the schedd who is calling.")
        if isinstance(pool, Mapping):
            pool = pool.get(POOL_ATTRIBUTE)
        # A list names the collectors of one pool, of which any will do.
        self._pool = pool if isinstance(pool, str) else next(iter(pool or ()), None)

    def query(
        self,
        ad_type: AdType = AdType.Any,
        constraint: Constraint = None,
        projection: Sequence[str] | None = None,
        statistics: str | None = None,
    ) -> list[ClassAd]:
        """The ads of that type which meet the constraint."""
        if statistics:
            refuse("statistics in ads", "Use `kuntur metrics`.")
        names = attribute_names(projection)
        return [self._projected(ad, names) for ad in self._ads(AdType(ad_type), constraint)]

    def locateAll(self, daemon_type: DaemonType) -> list[ClassAd]:
        """The location of each daemon of that type."""
        return [self._location(ad) for ad in self._daemons(daemon_type)]

    def locate(self, daemon_type: DaemonType, name: str | None = None) -> ClassAd:
        """The location of the named daemon, by default this host's."""
        return self._location(self._daemon(daemon_type, name))

    def directQuery(
        self,
        daemon_type: DaemonType,
        name: str | None = None,
        projection: Sequence[str] | None = None,
        statistics: str | None = None,
    ) -> ClassAd:
        """One daemon's ad. Daemons advertise their changes at once, so it is current."""
        if statistics:
            refuse("statistics in ads", "Use `kuntur metrics`.")
        return self._projected(self._daemon(daemon_type, name), attribute_names(projection))

    advertise = missing("ads from programs", "Add attributes to a machine with STARTD_CRON.")

    def _ads(self, ad_type: AdType, constraint: Constraint) -> list[core.ClassAd]:
        if ad_type not in _KINDS:
            refuse(f"{ad_type.name} ads", "Ask for Startd, Schedd, Submitter or Accounting.")
        with htcondor_errors(), client.Schedd(pool=self._pool, config=param.load()) as schedd:
            text = constraint_text(constraint)
            ads = [ad for kind in _KINDS[ad_type] for ad in schedd.ads(kind, text)]
            others = schedd.accounts() if ad_type is AdType.Accounting else []
            if ad_type in (AdType.Collector, AdType.Any):
                others.append(self._own_ad(schedd))
            condition = core.parse(text or "true")
            return ads + [ad for ad in others if core.is_true(condition.evaluate(ad))]

    def _own_ad(self, schedd: client.Schedd) -> core.ClassAd:
        """Kuntur's collector is no process, but tools look for its ad as a sign of a pool."""
        host = self._pool or schedd.config.lookup("CONDOR_HOST") or ""
        ad = core.ClassAd()
        for name in ("Name", "Machine"):
            ad.set(name, host)
        ad.set("MyType", "Collector")
        ad.set("MyAddress", f"<{host}:0>")
        ad.set("CondorVersion", CONDOR_VERSION)
        return ad

    def _daemons(self, daemon_type: DaemonType) -> list[core.ClassAd]:
        if daemon_type not in (DaemonType.Schedd, DaemonType.Startd, DaemonType.Collector):
            name = DaemonType(daemon_type).name
            raise HTCondorLocateError(f"Kuntur's pool has no {name} that a program can reach.")
        return self._ads(AdType[DaemonType(daemon_type).name], None)

    def _daemon(self, daemon_type: DaemonType, name: str | None) -> core.ClassAd:
        ads = self._daemons(daemon_type)
        if not name and daemon_type == DaemonType.Collector:
            return ads[0]
        name = name or param["SCHEDD_NAME" if daemon_type == DaemonType.Schedd else "FULL_HOSTNAME"]
        for attribute in ("Name", "Machine"):
            for ad in sorted(ads, key=lambda ad: len(ad.string(attribute))):
                if is_named(ad, name, attribute):
                    return ad
        raise HTCondorLocateError(f"The pool has no {DaemonType(daemon_type).name} called {name}.")

    def _location(self, ad: core.ClassAd) -> ClassAd:
        location = self._projected(ad, _LOCATION)
        if self._pool:
            location[POOL_ATTRIBUTE] = self._pool
        return location

    def _projected(self, ad: core.ClassAd, names: list[str] | None) -> ClassAd:
        """Like HTCondor, this keeps the attributes that the named ones refer to."""
        attributes = ad.attributes()
        if names is not None:
            kept, _ = core.references(ad, names)
            attributes = {name: text for name, text in attributes.items() if name.lower() in kept}
        return self._ad_type._of(attributes)
