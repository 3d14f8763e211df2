"""`kuntur-htcondor` beside HTCondor's own wheel."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.needs import htcondor_bindings

from kuntur.shared.version import VERSION

PROJECT = Path(__file__).parents[2] / "deploy/bindings"


def test_it_is_released_together_with_kuntur():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    assert project["version"] == VERSION
    assert f"kuntur=={VERSION}" in project["dependencies"]


@pytest.mark.slow
def test_it_is_imported_in_place_of_the_real_wheel_until_it_is_uninstalled(tmp_path):
    real = Path(htcondor_bindings().__file__).parents[1]
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    python, [packages] = tmp_path / "bin/python", tmp_path.glob("lib/*/site-packages")
    for name in ("htcondor2", "classad2"):
        shutil.copytree(real / name, packages / name, ignore=shutil.ignore_patterns("*.so"))
    pip = [
        sys.executable,
        "-m",
        "pip",
        "--quiet",
        "--disable-pip-version-check",
        "--python",
        python,
    ]

    def found(name):
        code = f"import importlib.util; print(importlib.util.find_spec({name!r}).origin)"
        return Path(subprocess.check_output([python, "-P", "-c", code], text=True).strip())

    subprocess.run([*pip, "install", "--no-deps", PROJECT], check=True)
    for name in ("htcondor", "htcondor2", "classad", "classad2"):
        assert found(name) == packages / "kuntur_htcondor/modules" / name / "__init__.py"
    subprocess.run([*pip, "uninstall", "--yes", "kuntur-htcondor"], check=True)
    assert found("htcondor2") == packages / "htcondor2/__init__.py"
