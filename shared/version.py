"""Which release this is."""

VERSION = "0.1.0"
RELEASE_DATE = "2026-12-25"

# The HTCondor release whose behaviour Kuntur follows; clients gate features on it.
HTCONDOR_VERSION = "25.7.0"
CONDOR_VERSION = f"$CondorVersion: {HTCONDOR_VERSION} {RELEASE_DATE} PackageID: Kuntur-{VERSION} $"

# It is fetched on demand, perhaps long after the release, so it is the version that was tested.
RATTLER = "py-rattler==0.30.0"
