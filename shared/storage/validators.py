"""Tells whether what a URL names has changed, without downloading it."""

import os
from collections.abc import Mapping

from ..agent.open_files import file_version
from ..classad import ClassAd
from ..job import job_files, urls
from .s3 import S3Access, S3Error
from .web import StoreError, WebClient, as_store_errors, strong_etag


class UrlValidators:
    """Asks stores about jobs' input URLs. It blocks, and must run as the jobs' owner."""

    def __init__(self) -> None:
        self._clients: dict[str, WebClient] = {}

    def current(
        self, url: str, job: ClassAd, s3_files: Mapping[str, bytes] | None = None
    ) -> str | None:
        """A text that changes whenever the content does; None if the store gives no such text.

        `url` is as the job's ad has it. Raises StoreError if the store cannot be asked.
        `s3_files` has the contents of the job's key files, if they are not at their paths.
        """
        scheme, authorities = urls.scheme_of(url), ""
        if scheme in job_files.own_plugins(job):
            return None
        with as_store_errors():
            if scheme == "file":
                return file_version(os.stat(urls.file_path(url)))
            if scheme in urls.S3_SCHEMES:
                try:
                    access = (
                        S3Access.of(job, s3_files.__getitem__) if s3_files else S3Access.of(job)
                    )
                    url, authorities = access.address("GET", url), access.authorities
                except S3Error as error:
                    raise StoreError(error.number, str(error)) from None
            elif scheme not in urls.WEB_SCHEMES:
                return None
        client = self._clients.setdefault(authorities, WebClient(authorities))
        # Not HEAD, which a URL that was signed for GET does not allow.
        try:
            with client.request("GET", urls.revealed(url, job), {"Range": "bytes=0-0"}) as answer:
                answer.read(2)  # to its end, so that the connection is kept
                return strong_etag(answer) or None
        except StoreError as error:
            if error.number != 416:
                raise
            return "empty"
