"""`feed.py FILE END_MARK PIPE` copies a growing FILE into a new PIPE, until END_MARK exists."""

import os
import shutil
import sys
import time

_POLL_SECONDS = 0.02


def main(path: str, end_mark: str, pipe_path: str) -> None:
    # The pipe gets its name only once it has a writer, or its reader would see an end at once.
    unnamed = f"{path}-pipe"
    os.mkfifo(unnamed, 0o600)
    with open(path, "rb") as source, open(os.open(unnamed, os.O_RDWR), "wb") as pipe:
        os.rename(unnamed, pipe_path)
        while not os.path.exists(end_mark):
            shutil.copyfileobj(source, pipe)
            pipe.flush()
            time.sleep(_POLL_SECONDS)
        shutil.copyfileobj(source, pipe)


if __name__ == "__main__":
    main(*sys.argv[1:])
