"""What a job's ad says about URLs: which it reads, where its outputs go, and their secrets."""

import json
import posixpath
import re
from urllib.parse import quote, unquote, urlsplit

from ..classad import ClassAd
from . import job_files
from .job_files import NULL, STREAM_SUFFIXES, ListedFile, Stream, is_plain_name, is_url, parents
from .output_names import with_tag

OUTPUT_DESTINATION, CHECKPOINT_DESTINATION = "OutputDestination", "CheckpointDestination"
RETRY_TIME = "UrlRetryTime"
# No listing shows it. It maps the marks in the job's URLs to their passwords and queries, as JSON.
SECRETS = "UrlSecrets"
# Of a machine: FILETRANSFER_PLUGINS, written as a job's TransferPlugins is, and their time limit.
SITE_PLUGINS, PLUGIN_LIFETIME = "FileTransferPlugins", "FileTransferPluginLifetime"

# The paths of files on the submit host, and not their contents. The first two are HTCondor's.
KEY_ID_FILE, SECRET_KEY_FILE, TOKEN_FILE = "EC2AccessKeyId", "EC2SecretAccessKey", "EC2SessionToken"
CREDENTIALS_FILE, CA_BUNDLE = "AWSCredentialsFile", "AWSCABundle"
S3_FILES = (KEY_ID_FILE, SECRET_KEY_FILE, TOKEN_FILE, CREDENTIALS_FILE, CA_BUNDLE)
PROFILE, REGION, ENDPOINT = "AWSProfile", "AWSRegion", "AWSEndpointUrl"

WEB_SCHEMES = ("http", "https")
S3_SCHEMES = ("s3", "gs")
PELICAN_SCHEMES = ("osdf", "pelican", "stash")
BUILT_IN_SCHEMES = ("file", *WEB_SCHEMES, *S3_SCHEMES, *PELICAN_SCHEMES)

# The HTTP method for each `UrlStep`.
METHODS = {"get": "GET", "put": "PUT", "head": "HEAD", "delete": "DELETE"}
METHODS |= {"begin": "POST", "part": "PUT", "complete": "POST", "abort": "DELETE"}
AUTHORITIES_VARIABLE = (
    "KUNTUR_CA_BUNDLE"  # names a file of more authorities, for the built-in plug-in
)
# Those of a job's environment that count for its transfers, in lower case.
NETWORK_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "ssl_cert_file", "ssl_cert_dir")

_MARK = re.compile(r"(?<=[/?])hidden-[a-z]+[0-9]+")
_SECRET_IN_TEXT = re.compile(r"(?<=://)[^/\s]*@|\?\S*[^\s:.,;)'\"]")

# A login, or a query that looks like a signature or a token.
seems_secret = re.compile(r"(?i)://[^/]*@|\?.*(?:auth|cred|key|pass|secret|sig|token)").search


def scheme_of(url: str) -> str:
    return url.partition("://")[0].lower()


def url_inputs(job: ClassAd) -> list[ListedFile]:
    """The inputs that the job's machine downloads. Their secrets are hidden: see `revealed`."""
    return [entry for entry in job_files.inputs(job) if is_url(entry.source)]


def sends_outputs_to_urls(job: ClassAd) -> bool:
    """Whether any of the job's outputs may go to a URL, and so not to the submit host."""
    if job.string(OUTPUT_DESTINATION):
        return True
    remaps = job.string("TransferOutputRemaps")
    return "://" in remaps and any(map(is_url, job_files.parse_remaps(remaps).values()))


def s3_files(job: ClassAd) -> list[str]:
    """The files that the submit host reads in order to sign the job's S3 requests."""
    return [job_files.in_iwd(job, path) for name in S3_FILES if (path := job.string(name))]


def file_path(url: str) -> str:
    """The path that a file:// URL names. Raises ValueError if it names none."""
    host, slash, path = url.partition("://")[2].partition("/")
    if host not in ("", "localhost") or not slash:
        raise ValueError("a file URL has an absolute path, as in file:///data/x")
    return "/" + unquote(path, errors="surrogateescape")


def hide_secrets(url: str, label: str, secrets: dict[str, str]) -> str:
    """Move a URL's user, password and query into `secrets`, and leave marks in their places."""

    def mark(secret: str) -> str:
        if "$$(" in secret:  # it is filled in where it stands
            return secret
        name = f"hidden-{label}{sum(key.startswith(f'hidden-{label}') for key in secrets) + 1}"
        secrets[name] = secret
        return name

    if not is_url(url) or not _has_queries(url):
        return url
    address, question, query = url.partition("?")
    scheme, _, rest = address.partition("://")
    authority, slash, path = rest.partition("/")
    user, at, host = authority.rpartition("@")
    return (
        f"{scheme}://{user and mark(user)}{at}{host}{slash}{path}{question}{query and mark(query)}"
    )


def secrets_of(job: ClassAd) -> dict[str, str]:
    try:
        return {name: str(text) for name, text in json.loads(job.string(SECRETS, "{}")).items()}
    except (ValueError, AttributeError, RecursionError):
        return {}


def has_hidden_parts(text: str) -> bool:
    return _MARK.search(text) is not None


def revealed(url: str, job: ClassAd) -> str:
    """The URL as the user wrote it. Only the job's owner and its machine have the ad for that."""
    secrets = secrets_of(job) if has_hidden_parts(url) else {}
    return _MARK.sub(lambda mark: secrets.get(mark[0], mark[0]), url)


def without_secrets(text: str) -> str:
    """A message that anyone may read: its URLs have lost their users, passwords and queries."""
    return _SECRET_IN_TEXT.sub("", text)


def split_query(url: str) -> tuple[str, str]:
    """A URL's address, and its query with the question mark."""
    address, question, query = url.partition("?") if _has_queries(url) else (url, "", "")
    return address, question + query


def joined(folder: str, name: str) -> str:
    """The URL of a file in a folder. S3 and plug-ins take names as they are, with no escapes."""
    address, query = split_query(folder)
    if scheme_of(folder) in ("file", *WEB_SCHEMES):
        name = quote(name, errors="surrogateescape")
    return f"{address.removesuffix('/')}/{name}{query}"


def tagged(url: str, tag: str) -> str:
    """The URL for an output whose own is taken."""
    address, query = split_query(url)
    folder, _, name = address.rpartition("/")
    return f"{folder}/{with_tag(name, tag)}{query}"


def checkpoint_url(job: ClassAd, name: str) -> str:
    """Each job has a folder at its `checkpoint_destination`, named as HTCondor names it."""
    own = job.string("GlobalJobId") or f"{job.integer('ClusterId')}.{job.integer('ProcId')}"
    folder = re.sub(r"[^\w.-]", "_", own, flags=re.ASCII)
    return joined(job.string(CHECKPOINT_DESTINATION), f"{folder}/checkpoint-{name}.tar")


def mistake_in(url: str) -> str:
    """What is wrong with a URL of a built-in scheme; empty if nothing is seen to be."""
    scheme = scheme_of(url)
    if scheme not in BUILT_IN_SCHEMES or "$$(" in url:
        return ""
    try:
        if scheme == "file":
            return "" if file_path(url) else "it names no file"
        parts = urlsplit(url)
        if scheme in S3_SCHEMES and "@" in url.partition("://")[2].partition("/")[0]:
            return "keys go in aws_access_key_id_file and aws_secret_access_key_file, not in a URL"
        if scheme not in ("osdf", "stash") and not (parts.hostname and parts.port != 0):
            return f"it names no {'bucket' if scheme in S3_SCHEMES else 'host'}"
    except ValueError as error:
        return "its port is not a number" if "Port" in str(error) else str(error)
    return ""


def _has_queries(url: str) -> bool:
    """In an object's key and in a path, a question mark is a letter like any other."""
    return scheme_of(url) not in ("file", *S3_SCHEMES)


class OutputUrls:
    """Says which URL each of a job's outputs goes to. The machine and the shadow both ask it."""

    def __init__(self, job: ClassAd) -> None:
        self._destination = job.string(OUTPUT_DESTINATION)
        self._remaps = job_files.parse_remaps(job.string("TransferOutputRemaps"))
        self._streams: dict[str, str] = {}
        self._remapped_streams: set[str] = set()
        keeps_paths = job.boolean("PreserveRelativePaths")
        returned, live = job_files.returned_streams(job), job_files.live_streams(job)
        for stream, path in returned.items():
            is_shared = stream == "stderr" and path == returned.get("stdout")
            if stream not in live and not is_shared:
                self._add_stream(stream, job.string(STREAM_SUFFIXES[stream]), keeps_paths)

    def of(self, kind: str, name: str) -> str | None:
        """None for an output that goes to the submit host. `kind` is that of an `OutputFile`."""
        if kind in STREAM_SUFFIXES:
            return self._streams.get(kind)
        prefixes = (each for each in [name, *reversed(parents(name))] if each in self._remaps)
        prefix = next(prefixes, None)
        place = self._remaps[prefix] if prefix else name
        url = self._url(place, name[len(prefix) + 1 :] if prefix else "", name)
        return tagged(url, "file") if url and url in self._streams.values() else url

    def is_remapped(self, stream: str) -> bool:
        """If not, a stream that goes to `output_destination` also goes to the submit host."""
        return stream in self._remapped_streams

    def _add_stream(self, stream: Stream, path: str, keeps_paths: bool) -> None:
        name = job_files.entry_of(path, keeps_paths).name
        place = self._remaps.get(posixpath.normpath(path), name)
        if is_url(place):
            self._remapped_streams.add(stream)
        if url := self._url(place, "", name):
            self._streams[stream] = tagged(url, stream) if url in self._streams.values() else url

    def _url(self, place: str, rest: str, name: str) -> str | None:
        """The URL of what lies at `rest` beneath a remap's place."""
        if not rest and split_query(place)[0].endswith("/"):
            rest = posixpath.basename(name)
        if is_url(place):
            return joined(place, rest) if rest else place
        path = posixpath.normpath(posixpath.join(place, rest))
        is_inside = place != NULL and is_plain_name(path)
        return joined(self._destination, path) if self._destination and is_inside else None
