"""What a job's ad says about its owner's proxy and token. An ad has their paths, and no secret."""

from collections.abc import Mapping
from typing import NamedTuple

from ..classad import ClassAd
from .job_files import OWN_PREFIX, beneath, in_iwd

# In the scratch folder. Its prefix keeps it out of outputs and checkpoints.
FOLDER = f"{OWN_PREFIX}credentials"
URLS_FOLDER = f"{OWN_PREFIX}urls"  # likewise. It has the signed addresses of a running transfer.
EXPIRATION = "x509UserProxyExpiration"
# A program that follows WLCG's rules would prefer it to the file.
TOKEN_VARIABLE = "BEARER_TOKEN"


class CredentialKind(NamedTuple):
    """A kind of secret file that a job can ask for."""

    name: str
    attribute: str  # has its path on the submit host
    variable: str  # tells programs where it is


PROXY = CredentialKind("proxy", "x509userproxy", "X509_USER_PROXY")
TOKEN = CredentialKind("token", "ScitokensFile", "BEARER_TOKEN_FILE")

CredentialPaths = Mapping[CredentialKind, str]


def sources(job: ClassAd) -> CredentialPaths:
    """Where the job's credentials are on the submit host."""
    named = ((kind, job.string(kind.attribute)) for kind in (PROXY, TOKEN))
    return {kind: in_iwd(job, path) for kind, path in named if path}


def with_credentials(environment: Mapping[str, str], paths: CredentialPaths) -> dict[str, str]:
    """The job's own values give way, since `getenv` brings along the submit host's."""
    changed = {**environment, **{kind.variable: path for kind, path in paths.items()}}
    if TOKEN in paths:
        changed.pop(TOKEN_VARIABLE, None)
    return changed


def holds_credential(job: ClassAd, folder: str, name: str) -> bool:
    """Whether a name in the folder is that of the job's credential, or of any job's copies."""
    is_copy = not {FOLDER, URLS_FOLDER}.isdisjoint(name.split("/"))
    return is_copy or beneath(folder, name) in sources(job).values()
