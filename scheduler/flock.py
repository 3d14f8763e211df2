"""Flocking: the other pools that have admitted this submit host, and their machines' names.

Two pools may each have a machine of one name, so the schedd and the shadow call a machine of
another pool `POOL/MACHINE`. No name that a pool enrols has a slash.
"""

from pathlib import Path

import structlog

from ..shared.brokers.credentials import BrokerUrl, Credentials, tls_context
from ..shared.config import Config
from ..shared.config.settings import pool as pool_settings
from ..shared.errors import KunturError

HOME = ""  # stands for the name of the submit host's own pool

log = structlog.get_logger()


def machine_in(pool: str, machine: str) -> str:
    return f"{pool}/{machine}" if pool != HOME else machine


def locate_machine(machine: str) -> tuple[str, str]:
    """Return the machine's pool, and its name there."""
    pool, slash, name = machine.partition("/")
    return (pool, name) if slash else (HOME, machine)


def pool_name(typed: str) -> str:
    """Normalise a pool's name. HTCondor names a pool by its collector, with or without a port."""
    return typed.partition(":")[0].lower()


def admissions_folder(config: Config) -> Path:
    return config[pool_settings.SPOOL] / "flock"


def read_admissions(config: Config) -> dict[str, Credentials]:
    """Return the credentials by pool. Unusable ones are skipped, so that work at home goes on."""
    admissions = {}
    for path in sorted(admissions_folder(config).glob("*.json")):
        try:
            credentials = Credentials.read(path)
            for url in (credentials.amqp, credentials.collector):
                if BrokerUrl.parse(url).uses_tls:
                    tls_context(credentials.authority)
        except KunturError as error:
            log.error("flock_unusable", pool=path.stem, error=str(error))
        else:
            admissions[path.stem] = credentials
    return admissions
