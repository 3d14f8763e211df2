"""The process that `url_checker` runs as a job's owner, to ask stores for validators."""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from ....shared.classad import ClassAd
from ....shared.job.urls import without_secrets
from ....shared.storage.validators import UrlValidators

_THREADS = 8


def validators_of(
    stores: UrlValidators, sources: list[str], job: ClassAd, s3_files: dict[str, bytes]
) -> list[str] | str:
    """A validator for each URL, or else a reason."""
    found = []
    for url in sources:
        try:
            validator = stores.current(url, job, s3_files)
        except Exception as error:  # each question must get its answer
            return without_secrets(f"its input {url} could not be checked: {error}")
        if validator is None:
            return without_secrets(f"its input {url} has no strong ETag, which would show a change")
        found.append(validator)
    return found


def main() -> None:
    stores, printing, threads = UrlValidators(), threading.Lock(), ThreadPoolExecutor(_THREADS)

    def answer(number: int, sources: list[str], ad: dict[str, str], files: dict[str, str]) -> None:
        s3_files = {path: bytes.fromhex(content) for path, content in files.items()}
        line = json.dumps([number, validators_of(stores, sources, ClassAd(ad), s3_files)])
        with printing:
            print(line, flush=True)

    for question in sys.stdin:
        threads.submit(answer, *json.loads(question))
    os._exit(0)  # the shadow has gone, so no answer is worth waiting for


if __name__ == "__main__":
    main()
