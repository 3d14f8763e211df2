"""A build hook that puts the files of the repository's root into the wheel's `kuntur` package.

pyproject.toml cannot say this. `sources = { "" = "kuntur" }` would move the manual pages into the
package too, and `force-include` would make these files hide the checkout in an editable install.
"""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RootFilesHook(BuildHookInterface):
    """Hatchling finds this class, and calls it before it builds a wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            for name in ("__init__.py", "py.typed"):
                build_data["force_include"][name] = f"kuntur/{name}"
