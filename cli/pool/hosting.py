"""What the brokers that a master runs have in common."""

import os
import pwd
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from ...shared.supervision.service import Service
from .accounts import Account
from .home import write_private

LOOPBACK = "127.0.0.1"
AFTER_DAEMONS = 10  # their place in the order of stopping
IDENTITY_FILE = "server.pem"


class Hosting(NamedTuple):
    """By default, plain connections on loopback, as the master's own user."""

    user: str | None = None
    identity: Path | None = None  # a key and its certificate: then TLS alone, for every network

    def prepare(self, folder: Path) -> None:
        """Make a broker's folder. What is written there later belongs to the folder's owner."""
        folder.mkdir(mode=0o700, exist_ok=True)
        if self.user:
            account = pwd.getpwnam(self.user)
            os.chown(folder, account.pw_uid, account.pw_gid)
        if self.identity:
            write_private(folder / IDENTITY_FILE, self.identity.read_text())


class BrokerServer(Protocol):
    def write_files(self, accounts: Sequence[Account]) -> None:
        """Everything that it needs in order to start. It must not be running."""

    def write_accounts(self, accounts: Sequence[Account]) -> None:
        """The accounts that it will have from its next start."""

    def services(self, logs: Path) -> list[Service]: ...
