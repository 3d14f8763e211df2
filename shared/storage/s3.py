"""Turns s3:// and gs:// URLs into web addresses, and signs those with the owner's key.

Only botocore's signer is used, and never its search for credentials, which would ask a cloud's
metadata service. Nothing here uses the network.
"""

import configparser
import errno
import importlib.util
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote, urlencode, urlsplit

from ..classad import ClassAd
from ..errors import KunturError
from ..job import job_files, urls
from ..protocol.transfer import UrlRequest

NEEDS_EXTRA = (
    "signing S3 requests needs the `s3` extra on the submit host: pip install 'kuntur[s3]'"
)

_VALID_SECONDS = 24 * 3600
_GOOGLE = "https://storage.googleapis.com"
_REGION_IN_HOST = re.compile(r"(?:^|\.)s3[.-](?:dualstack\.)?([a-z]{2}-[a-z0-9-]+)\.amazonaws\.com")
_KEY = re.compile(r"[!-~]+")


class S3Error(KunturError):
    """A job's S3 settings or keys cannot be used. The message never holds a key."""

    number = errno.EINVAL


class S3Key(NamedTuple):
    """A user's credentials."""

    key_id: str
    secret: str
    token: str | None = None


def can_sign() -> bool:
    return importlib.util.find_spec("botocore") is not None


def locate(url: str, endpoint: str, region: str) -> tuple[str, str]:
    """The web address of an object, and the region to sign for.

    As in HTCondor, a first part with a dot is a host. So is one with a port. Any other is a bucket.
    """
    first, _, key = url.partition("://")[2].partition("/")
    path, endpoint = quote(key, errors="surrogateescape"), endpoint.rstrip("/")
    if "." in first or ":" in first:
        is_endpoint = urlsplit(endpoint).netloc.lower() == first.lower()
        base = endpoint if is_endpoint else f"https://{first}"
    elif urls.scheme_of(url) == "gs":
        base = f"{_GOOGLE}/{first}"
    elif endpoint:
        base = f"{endpoint}/{first}"
    else:
        base = f"https://{first}.s3.{region + '.' if region else ''}amazonaws.com"
    named = _REGION_IN_HOST.search(urlsplit(base).netloc)
    return f"{base}/{path}", named[1] if named else region or "us-east-1"


class S3Access(NamedTuple):
    """All that is needed to reach one job's objects."""

    endpoint: str
    region: str
    key: S3Key | None  # None: requests go unsigned, as for a public bucket
    authorities: str  # PEM text, for a server whose certificate is from a private authority

    @classmethod
    def of(
        cls, job: ClassAd, read: Callable[[str], bytes] = lambda path: Path(path).read_bytes()
    ) -> Self:
        """`read` gives the content of each of `urls.s3_files`."""
        texts = {
            name: _text(read(job_files.in_iwd(job, path)))
            for name in urls.S3_FILES
            if (path := job.string(name))
        }
        authorities = texts.pop(urls.CA_BUNDLE, "")
        key = _key(texts, job) if texts else None
        return cls(job.string(urls.ENDPOINT), job.string(urls.REGION), key, authorities)

    def addresses(self, found: Sequence[str], requests: Sequence[UrlRequest]) -> list[str]:
        """An address for each request and its URL; an empty one if that is not S3's."""
        return [
            self.address(urls.METHODS[request.step], url, _query(request))
            if urls.scheme_of(url) in urls.S3_SCHEMES
            else ""
            for url, request in zip(found, requests, strict=True)
        ]

    def address(self, method: str, url: str, query: Mapping[str, str] | None = None) -> str:
        """A web address that allows this one request, for a day."""
        try:
            address, region = locate(url, self.endpoint, self.region)
            address += f"?{urlencode(query, quote_via=quote)}" if query else ""
            return self._signed(method, address, region, self.key) if self.key else address
        except ValueError:
            raise S3Error("its host or the endpoint is not well formed") from None

    @staticmethod
    def _signed(method: str, address: str, region: str, key: S3Key) -> str:
        if not can_sign():
            raise S3Error(NEEDS_EXTRA)
        from botocore.auth import S3SigV4QueryAuth
        from botocore.awsrequest import AWSRequest
        from botocore.credentials import Credentials

        request = AWSRequest(method, address)
        S3SigV4QueryAuth(Credentials(*key), "s3", region, _VALID_SECONDS).add_auth(request)
        return str(request.url)


def _query(request: UrlRequest) -> dict[str, str]:
    match request.step:
        case "begin":
            return {"uploads": ""}
        case "part":
            return {"partNumber": str(request.part), "uploadId": request.upload}
        case "complete" | "abort":
            return {"uploadId": request.upload}
    return {}


def _text(content: bytes) -> str:
    is_wide = content[:2] in (b"\xff\xfe", b"\xfe\xff")  # as PowerShell saves it
    return content.decode("utf-16" if is_wide else "utf-8-sig", "replace").strip()


def _key(texts: dict[str, str], job: ClassAd) -> S3Key:
    if urls.CREDENTIALS_FILE in texts:
        return _from_profile(texts[urls.CREDENTIALS_FILE], job)
    if not {urls.KEY_ID_FILE, urls.SECRET_KEY_FILE} <= texts.keys():
        raise S3Error("give both aws_access_key_id_file and aws_secret_access_key_file")
    for name, text in texts.items():
        if not _KEY.fullmatch(text):
            raise S3Error(f"{job.string(name)} must hold the key on one line, and nothing else")
    return S3Key(texts[urls.KEY_ID_FILE], texts[urls.SECRET_KEY_FILE], texts.get(urls.TOKEN_FILE))


def _from_profile(text: str, job: ClassAd) -> S3Key:
    profile = job.string(urls.PROFILE)
    try:
        profiles = configparser.RawConfigParser(strict=False)
        profiles.read_string(text)
        own = profiles[profile]
        token = own.get("aws_session_token")
        return S3Key(own["aws_access_key_id"], own["aws_secret_access_key"], token)
    except (configparser.Error, KeyError):  # the parser's message would quote a line
        problem = f"{job.string(urls.CREDENTIALS_FILE)} has no keys for the profile {profile}"
        raise S3Error(problem) from None
