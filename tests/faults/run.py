"""Run jobs on a pool of its own while faults are injected, then audit what became of them."""

import argparse
import os
import sys
import tempfile
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=20_000, help="that run, at least")
    parser.add_argument("--remove", type=int, default=100_000, help="more jobs, removed at once")
    parser.add_argument("--overlap", type=int, default=3, help="faults under way at a time")
    parser.add_argument("--only", default="", help="a pattern that the faults' names must have")
    parser.add_argument("--patience", type=float, default=600, help="seconds for any one wait")
    parser.add_argument("--folder", type=Path, help="a new folder, in which the logs are left")
    options = parser.parse_args()
    if os.getppid() != 1 or "KUNTUR_FAULTS_ENCLOSED" not in os.environ:
        enclose()

    from faults.campaign import Campaign

    folder = options.folder or Path(tempfile.mkdtemp(prefix="faults-"))
    kept = Campaign(options, folder.absolute()).run()
    os._exit(0 if kept else 1)  # after a failure, other faults may still be waiting


def enclose():
    """Start again in namespaces: no signal can reach a stranger, and no mount or process stays."""
    paths = [
        *filter(None, [os.environ.get("PYTHONPATH")]),
        str(Path(__file__).absolute().parents[1]),
    ]
    environment = {**os.environ, "PYTHONPATH": ":".join(paths), "KUNTUR_FAULTS_ENCLOSED": "1"}
    unshare = ["unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
    as_root = ["--map-root-user"] if os.geteuid() else []
    reaper = ["sh", "-c", '"$@"; exit $?', "init"]
    os.execvpe(
        "unshare", [*unshare, *as_root, *reaper, sys.executable, "-P", *sys.argv], environment
    )


if __name__ == "__main__":
    main()
