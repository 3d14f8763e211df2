"""A program that installs conda packages. It reads its request as JSON, and prints what they need.

It is a process of its own since rattler's threads never end, and rattler may be on no usual path.
"""

import asyncio
import json
import os
import sys
from typing import Any

import rattler


async def _install(request: dict[str, Any]) -> list[str]:
    build = rattler.BuildString("0")
    offered = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), build)
        for name, version in request["system"].items()
    ]
    client, platform = rattler.Client.default_client(), rattler.Subdir(request["platform"])
    records = await rattler.solve(
        request["channels"],
        request["packages"],
        gateway=rattler.Gateway(client=client),
        platforms=[platform, "noarch"],
        virtual_packages=offered,
    )
    await rattler.install(
        records,
        request["folder"],
        alternative_target_prefix=request["placeholder"],
        platform=platform,
        client=client,
        execute_link_scripts=False,
        show_progress=False,
    )
    return [need for record in records for need in record.depends]


if __name__ == "__main__":
    try:
        print(json.dumps(asyncio.run(_install(json.load(sys.stdin)))), flush=True)
    except Exception as error:  # rattler's errors have no base class of their own
        print(str(error) or repr(error), file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # rattler's threads may crash an interpreter that is shutting down
