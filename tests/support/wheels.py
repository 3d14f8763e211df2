"""Makes small wheels and source packages, so that tests of environments need no index."""

import inspect
import os
import zipfile
from pathlib import Path


def make_wheel(folder, name, version, code="", requires=(), tag="py3-none-any"):
    """A module with a VERSION, and a command of its name that prints that."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}/__init__.py": f"VERSION = {version!r}\n{code}\ndef main(): print(VERSION)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path := Path(folder, f"{name}-{version}-{tag}.whl"), "w") as wheel:
        for member, text in files.items():
            wheel.writestr(member, text)
    return path


def make_project(folder, name):
    """A source package whose module is made from NAME.py, by a build backend of its own."""
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        f'[project]\nname = "{name}"\nversion = "1"\n'
    )
    (folder / "backend.py").write_text(
        f"import zipfile\nfrom pathlib import Path\n{inspect.getsource(make_wheel)}\n"
        "def build_wheel(folder, *_, **__):\n"
        f"    return make_wheel(folder, {name!r}, '1', Path('{name}.py').read_text()).name\n"
    )


def offline_variables(folder):
    """For a user whose only index is `folder/wheels`, and whose caches are in `folder`."""
    return {
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": f"{folder}/wheels",
        "XDG_CACHE_HOME": f"{folder}/cache",
    }
