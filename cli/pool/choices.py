"""The options of `kuntur up`, which a resumed pool keeps, and the condor_config they make."""

import json
import re
from pathlib import Path
from typing import NamedTuple, Self

from ...shared.macros.source import decode
from .home import Home, PoolError, write_private

_DIVIDER = "# `kuntur up` rewrites the lines above this one, and keeps any below it.\n"
# In an include line these would be read as a macro, a command, or the line's end or continuation.
_UNFIT_FOR_INCLUDE = re.compile(r"\$\w*\(|[\r\n]|[|\\\s]$")


class Choices(NamedTuple):
    """None stands for what was not chosen."""

    cpus: int | None = None
    memory: int | None = None
    workers: int | None = None
    config: str | None = None
    # These two are settled by the first start, since the stored queue depends on them.
    schedd: str | None = None
    redis_from_conda: bool | None = None

    @classmethod
    def read(cls, home: Home) -> Self:
        try:
            return cls(**json.loads(home.choices.read_bytes()))
        except FileNotFoundError:
            return cls()
        except (ValueError, TypeError) as error:
            raise PoolError(f"{home.choices} is damaged ({error}). Remove it.") from None

    def write(self, home: Home) -> None:
        write_private(home.choices, json.dumps(self._asdict(), indent=2) + "\n")

    def updated(self, newer: "Choices") -> "Choices":
        given = {name: value for name, value in newer._asdict().items() if value is not None}
        return self._replace(**given)

    def machines(self, host: str) -> list[str]:
        if not self.workers or self.workers == 1:
            return [host]
        return [f"worker{number}.{host}" for number in range(1, self.workers + 1)]


def config_text(choices: Choices, host_cpus: int, host_memory: int, earlier: str) -> str:
    """The new condor_config. Unless sizes were chosen, the workers share the host equally."""
    workers = choices.workers or 1
    lines = [
        "LOCAL_DIR = $(CONFIG_ROOT)",
        f"NUM_CPUS = {choices.cpus or max(1, host_cpus // workers)}",
        f"MEMORY = {choices.memory or max(1, host_memory // workers)}",
    ]
    if workers > 1:
        lines.append(f"WORKERS_ON_HOST = {workers}")
    if choices.schedd:
        lines.append(f"SCHEDD_NAME = {choices.schedd}")
    if choices.config:
        lines.append(f"include : {_includable(choices.config)}")
    return "".join(f"{line}\n" for line in lines) + _DIVIDER + earlier.partition(_DIVIDER)[2]


def read_config_text(home: Home) -> str:
    try:
        text = re.sub(r"\r\n?", "\n", decode(home.config.read_bytes()))
    except FileNotFoundError:
        return ""
    if text and _DIVIDER not in text:
        raise PoolError(
            f"{home.config} is not the file that `kuntur up` writes. "
            "Move it elsewhere and name it with --config."
        )
    return text


def _includable(path: str) -> str:
    if found := _UNFIT_FOR_INCLUDE.search(path):
        raise PoolError(f"The configuration file's path cannot have {found[0]!r} in it: {path!r}")
    if not Path(path).is_file() and path != "/dev/null":
        raise PoolError(
            f"The pool's configuration file, {path}, is missing or is not a regular file. "
            "Name another with --config, or none with --config /dev/null."
        )
    return path
