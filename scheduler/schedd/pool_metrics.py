"""The metrics that are gathered for each scrape: of each machine, the brokers and certificates."""

import asyncio
import ssl
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric
from redis.asyncio import Redis

from ...shared.brokers.credentials import BrokerUrl, Credentials, HostPort
from ...shared.brokers.redis_link import OUTAGES
from ...shared.classad import ClassAd
from ...shared.collector.machines import each_machine, enrolled_machines
from .pacing import in_turns

_TIMEOUT_SECONDS = 3  # well within Prometheus's 10 for a scrape
# Machines are not trusted, so they cannot make up labels.
_STATES = ("unclaimed", "claimed", "owner", "preempting", "drained", "other")

# Each gauge's meaning and labels.
_GAUGES = {
    "slots": ("Slots of the whole pool.", "state"),
    "cores": ("Cores of the whole pool, by their slot's state.", "state"),
    "memory_bytes": ("Memory of the whole pool, by its slot's state.", "state"),
    "machine_up": ("Whether an enrolled machine is advertising itself.", "machine"),
    "machine_cores": ("A machine's cores, by their slot's state.", "machine", "state"),
    "machine_memory_bytes": ("A machine's memory, by its slot's state.", "machine", "state"),
    "machine_unclaimed_disk_bytes": ("Scratch space that no job has asked for.", "machine"),
    "machine_load": ("A machine's load average.", "machine"),
    "machine_draining": ("Whether a machine is being drained, or has been.", "machine"),
    "broker_up": ("Whether this host's schedd can use a broker.", "broker"),
    "redis_memory_bytes": ("The memory that Redis uses.",),
    "redis_clients": ("Connections to Redis.",),
    "certificate_expiry_timestamp_seconds": ("When a certificate expires.", "certificate"),
    "history_bytes": ("The size of what this host's history holds.",),
}


class PoolGauges:
    """One scrape's gauges."""

    def __init__(self) -> None:
        self._values: dict[str, dict[tuple[str, ...], float]] = {name: {} for name in _GAUGES}

    def add(self, name: str, value: float, *labels: str) -> None:
        values = self._values[name]
        values[labels] = values.get(labels, 0) + value

    def families(self) -> Iterator[Metric]:
        for name, (meaning, *labels) in _GAUGES.items():
            family = GaugeMetricFamily(f"kuntur_{name}", meaning, labels=labels)
            for key, value in self._values[name].items():
                family.add_metric(key, value)
            yield family

    async def read_redis(self, collector: Redis) -> None:
        """While Redis is down, that is all that is said of it and of the machines."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                enrolled = await enrolled_machines(collector)
        except OUTAGES:
            self.add("broker_up", 0, "redis")
            return
        self.add("broker_up", 1, "redis")
        for name in enrolled:
            self.add("machine_up", 0, name)
        for name in ("slots", "cores", "memory_bytes"):
            for state in _STATES:
                self.add(name, 0, state)
        async for machine in each_machine(collector, enrolled):
            shared = ClassAd(machine.ad)
            await self._add_machine(
                machine.name, [ClassAd(s, shared) for s in machine.heartbeat.slots]
            )
        with suppress(*OUTAGES):  # the account may lack the right until `kuntur setup` has run
            facts = await collector.info()
            self.add("redis_memory_bytes", facts["used_memory"])
            self.add("redis_clients", facts["connected_clients"])

    async def _add_machine(self, name: str, slots: Sequence[ClassAd]) -> None:
        cores, memory = (Counter({"unclaimed": 0, "claimed": 0}) for _ in range(2))
        disk, load, is_draining = 0, 0.0, False
        async for slot in in_turns(slots):
            state = state if (state := slot.string("State").lower()) in _STATES else "other"
            self.add("slots", 1, state)
            cores[state] += slot.integer("Cpus")
            memory[state] += slot.integer("Memory") * 2**20
            disk += slot.integer("Disk") * 2**10 * (state not in ("claimed", "preempting"))
            load = max(load, slot.real("TotalLoadAvg"))
            is_draining |= slot.boolean("Draining")
        for gauge, amounts in (("cores", cores), ("memory_bytes", memory)):
            for state, amount in amounts.items():
                self.add(gauge, amount, state)
                self.add(f"machine_{gauge}", amount, name, state)
        self.add("machine_up", 1, name)
        self.add("machine_unclaimed_disk_bytes", disk, name)
        self.add("machine_load", load, name)
        self.add("machine_draining", is_draining, name)

    async def read_certificates(self, credentials: Credentials) -> None:
        """The authority's, and the one that each broker presents now, whatever its files hold."""
        urls = map(BrokerUrl.parse, (credentials.collector, credentials.amqp))
        if not (servers := {each for url in urls if url.uses_tls for each in url.servers}):
            return
        from cryptography import x509  # slow to import

        presented = await asyncio.gather(*map(_presented_certificate, servers))
        found = {
            str(server): [x509.load_der_x509_certificate(certificate)]
            for server, certificate in zip(servers, presented, strict=True)
            if certificate
        }
        with suppress(OSError, ValueError):
            text = await asyncio.to_thread(Path(credentials.authority).read_bytes)
            found["authority"] = x509.load_pem_x509_certificates(text)
        for name, certificates in sorted(found.items()):
            expiry = min(each.not_valid_after_utc for each in certificates)
            self.add("certificate_expiry_timestamp_seconds", expiry.timestamp(), name)


async def _presented_certificate(server: HostPort) -> bytes | None:
    # Nothing is sent, and a certificate that has expired is the one that matters most.
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            _, writer = await asyncio.open_connection(*server, ssl=unchecked)
    except OSError:
        return None
    with closing(writer):
        certificate: bytes | None = writer.get_extra_info("ssl_object").getpeercert(True)
        return certificate
