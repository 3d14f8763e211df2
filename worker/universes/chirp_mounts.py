"""What a container needs of its machine to run `condor_chirp`, if its image has only a shell."""

import os
import re
import sys
from functools import cache
from pathlib import Path

from ...shared import chirp
from ...shared.job.launch import commands_folder

_TOP = "/.kuntur"  # condor_chirp.sh knows what lies where beneath it
_LIBRARY = re.compile(r" (/.*)/((?:ld-|libc[.-]|libpython)[^/\n]*?)(?: \(deleted\))?$", re.M)


@cache
def chirp_mounts() -> list[tuple[str, str]]:
    """Each path on the machine, with its place in the container."""
    loaded = _LIBRARY.findall(Path("/proc/self/maps").read_text(errors="replace"))
    folders = dict.fromkeys(folder for folder, _ in loaded)
    standard = os.path.dirname(os.__file__)
    places = {
        f"{commands_folder()}/condor_chirp": str(Path(__file__).with_name("condor_chirp.sh")),
        f"{_TOP}/modules/chirp": os.path.dirname(chirp.__file__),
        f"{_TOP}/bin/python": sys.executable,
        f"{_TOP}/{sys.platlibdir}/{os.path.basename(standard)}": standard,
        **{f"{_TOP}/loader": "/".join(path) for path in loaded if path[1].startswith("ld-")},
        **{f"{_TOP}/libraries/{number}": folder for number, folder in enumerate(folders)},
    }
    return [(os.path.realpath(source), place) for place, source in places.items()]
