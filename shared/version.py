"""Which release this is."""

VERSION = "0.1.0"

# The HTCondor release whose behaviour Kuntur follows; clients gate features on it.
HTCONDOR_VERSION = "25.7.0"
