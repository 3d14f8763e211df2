"""Finds which kinds of URL a machine can serve: the built-in ones, and its plug-ins'."""

import asyncio
import importlib.util
import os
import re

import structlog

from ...shared.config import Config
from ...shared.config.settings import transfer as settings
from ...shared.job import urls
from .programs import ProbeError, run_probe

_PROBE_SECONDS = 20
# Not read as an ad, since the program's warnings come mixed with its answer.
_METHODS = re.compile(r'(?i)\bSupportedMethods\s*=\s*"([^"]*)"')
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*")

log = structlog.get_logger()


def built_in_schemes() -> list[str]:
    has_pelican = importlib.util.find_spec("pelicanfs") is not None
    return [
        each for each in urls.BUILT_IN_SCHEMES if has_pelican or each not in urls.PELICAN_SCHEMES
    ]


async def probe_plugins(config: Config) -> dict[str, object]:
    """The attributes that FILETRANSFER_PLUGINS adds. Of two for one scheme, the last counts."""
    paths = config[settings.FILETRANSFER_PLUGINS]
    served = await asyncio.gather(*map(_schemes_of, paths))
    programs = {
        scheme: path for path, schemes in zip(paths, served, strict=True) for scheme in schemes
    }
    if not programs:
        return {}
    return {
        "HasFileTransferPluginMethods": ",".join(dict.fromkeys([*built_in_schemes(), *programs])),
        urls.SITE_PLUGINS: ";".join(f"{scheme}={path}" for scheme, path in programs.items()),
    }


async def _schemes_of(path: str) -> list[str]:
    try:
        if not os.path.isabs(path):
            raise ProbeError("its path is not absolute")
        answer = await run_probe([path, "-classad"], seconds=_PROBE_SECONDS)
        if not (methods := _METHODS.search(answer)):
            raise ProbeError("its answer to -classad has no SupportedMethods")
    except ProbeError as error:
        log.warning("transfer_plugin_not_offered", plugin=path, error=str(error))
        return []
    return _SCHEME.findall(methods[1].lower())
