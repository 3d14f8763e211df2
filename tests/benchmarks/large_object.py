"""`large_object.py [GIB]` measures the memory in which jobs send an object to S3 and read it."""

import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.pool import Pool
from support.s3 import BUCKET, S3Server

_WATCHED = {
    "transfer program": r"storage\.plugin",
    "startd": "^condor_startd",
    "shadow": "^condor_shadow",
}


def run(pool, folder, lines, peaks):
    """Run a job, and note the kernel's high-water marks as it goes. Returns its stdout."""
    (folder / "log").unlink(missing_ok=True)
    pool.submit(f"{lines}\noutput = out\nlog = log\nqueue", folder)
    master, began = psutil.Process(pool.pid("master")), time.monotonic()
    while not re.search("Job terminated|Job was held", log := (folder / "log").read_text()):
        for process in master.children(recursive=True):
            with suppress(psutil.Error, OSError, TypeError):
                line, status = " ".join(process.cmdline()), Path(f"/proc/{process.pid}/status")
                for part in (part for part in _WATCHED if re.search(_WATCHED[part], line)):
                    kib = int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1])
                    peaks[part] = max(peaks[part], kib)
        time.sleep(0.25)
    assert "Job terminated" in log, log
    print(f"{time.monotonic() - began:.0f} s")
    return (folder / "out").read_text()


def main(gibibytes=6):
    peaks = Counter()
    with tempfile.TemporaryDirectory() as name:
        (store := Path(name) / "s3").mkdir()
        with S3Server(store) as s3, Pool(Path(name) / "pool") as pool:
            # Numbered lines, so that parts in a wrong order would show.
            make = f"seq -f %01023.0f {int(gibibytes) * 2**20} >large; cksum <large"
            url = f"s3://{BUCKET}/large"
            sending = f'shell = {make}\ntransfer_output_remaps = "large = {url}"'
            sent = run(pool, Path(name), s3.submit_lines + sending, peaks)
            reading = f"shell = cksum <large\ntransfer_input_files = {url}"
            assert run(pool, Path(name), s3.submit_lines + reading, peaks) == sent
    for part, kib in peaks.items():
        print(f"{part}: at most {kib * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
