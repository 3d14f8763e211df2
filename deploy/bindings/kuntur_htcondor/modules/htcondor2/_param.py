"""`param`: the pool's settings as this process sees them."""

import os
import threading
from collections.abc import Iterator, MutableMapping
from typing import Any

from kuntur.shared.client import client_config
from kuntur.shared.config import Config, load_config, settings
from kuntur.shared.config.detected import named_host

from ._errors import htcondor_errors


class Param(MutableMapping[str, Any]):
    """The settings by name. A change holds for this process alone, until `reload_config`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._root_file: str | None = None
        self._changes: dict[str, str] = {}
        self._config: Config | None = None

    def load(self) -> Config:
        """A configuration for one thread's own use, since reading one changes its caches."""
        with self._lock, htcondor_errors():
            changes = {f"_CONDOR_{name}": value for name, value in self._changes.items()}
            environ = {**os.environ, **changes}
            if self._root_file and not named_host():
                return load_config(self._root_file, environ=environ)
            return client_config(environ=environ)

    def reload(self, root_config_file: str | None = None) -> None:
        """Reads the configuration files again, and forgets the changes made through `param`."""
        with self._lock:
            self._root_file, self._changes = root_config_file, {}
            self._config = self.load()

    def _current(self) -> Config:
        self._config = self._config or self.load()
        return self._config

    def __getitem__(self, name: str) -> Any:
        with self._lock, htcondor_errors():
            config = self._current()
            if (text := config.lookup(name)) is None:
                raise KeyError(name)
            setting = settings.find(name)
            value = config[setting] if setting and not setting.is_family else text
        if isinstance(value, float) and value.is_integer():  # HTCondor counts seconds in integers
            return int(value)
        return value if isinstance(value, int | float) else text

    def __setitem__(self, name: str, value: object) -> None:
        with self._lock:
            self._changes[name.upper()] = str(value)
            self._config = None

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self[name] = ""

    def __iter__(self) -> Iterator[str]:
        with self._lock, htcondor_errors():
            config = self._current()
            return iter([name for name in config.names() if config.lookup(name)])

    def __len__(self) -> int:
        return sum(1 for _ in self)


param = Param()
reload_config = param.reload
