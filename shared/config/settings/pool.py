"""Settings that every daemon and command reads: configuration files, folders and host names."""

from ..setting import Setting, boolean, integer, one_of, optional, path, regex, text, words

## Configuration files
LOCAL_CONFIG_FILE = Setting("LOCAL_CONFIG_FILE", words, "")
"""More configuration files, read after `LOCAL_CONFIG_DIR`."""
LOCAL_CONFIG_DIR = Setting("LOCAL_CONFIG_DIR", words, "")
"""Folders of more configuration files, read in order of name."""
CENTRAL_CONFIG_FILE = Setting("CENTRAL_CONFIG_FILE", optional(path), "")
"""Where a shared pool's host keeps its copy of the manager's settings, which are read before
`LOCAL_CONFIG_DIR`. `kuntur setup` sets it."""
LOCAL_CONFIG_DIR_EXCLUDE_REGEXP = Setting(
    "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP",
    optional(regex),
    r"^([.#].*|.*~|.*\.(rpmsave|rpmnew|dpkg-old|dpkg-dist|cfsaved))$",
)
"""Files in `LOCAL_CONFIG_DIR` whose names match this pattern are not read."""
REQUIRE_LOCAL_CONFIG_FILE = Setting("REQUIRE_LOCAL_CONFIG_FILE", boolean, "true")
"""Whether a missing `LOCAL_CONFIG_FILE` is an error."""

## Folders and logs
LOCAL_DIR = Setting("LOCAL_DIR", path, "$(KUNTUR_HOME)")
"""The folder for this host's state."""
LOG = Setting("LOG", path, "$(LOCAL_DIR)/log")
"""The folder for the daemons' logs."""
SPOOL = Setting("SPOOL", path, "$(LOCAL_DIR)/spool")
"""The folder for files of the job queue."""
EXECUTE = Setting("EXECUTE", path, "$(LOCAL_DIR)/execute")
"""The folder of jobs' scratch folders."""
RUN = Setting("RUN", path, "$(LOCAL_DIR)/run")
"""The folder of sockets and other live state."""
LOG_LEVEL = Setting("LOG_LEVEL", one_of("debug", "info", "warning"), "info")
"""How much a daemon logs. `info` writes two lines for each run of a job, and `debug` every step."""

## This host and its pool
FULL_HOSTNAME = Setting("FULL_HOSTNAME", text, "")
"""This host's name."""
HOSTNAME = Setting("HOSTNAME", text, "")
"""`FULL_HOSTNAME` up to its first dot."""
UID_DOMAIN = Setting("UID_DOMAIN", text, "$(FULL_HOSTNAME)")
"""Hosts with the same value have the same users."""
FILESYSTEM_DOMAIN = Setting("FILESYSTEM_DOMAIN", text, "$(FULL_HOSTNAME)")
"""Hosts with the same value share their file systems."""
CONDOR_HOST = Setting("CONDOR_HOST", text, "$(FULL_HOSTNAME)")
"""The pool's central manager."""
COLLECTOR_HOST = Setting("COLLECTOR_HOST", text, "$(CONDOR_HOST)")
"""The pool's name, as `-pool` takes it."""
SCHEDD_NAME = Setting("SCHEDD_NAME", text, "$(FULL_HOSTNAME)")
"""This submit host's name, as `-name` takes it."""

ARCH = Setting("ARCH", text, "")
"""The kind of processor, such as `X86_64`."""
OPSYS = Setting("OPSYS", text, "")
"""The operating system: `LINUX`."""
DETECTED_CPUS = Setting("DETECTED_CPUS", integer, "")
"""The cores that this process may use."""
DETECTED_MEMORY = Setting("DETECTED_MEMORY", integer, "")
"""The MiB of memory that this process may use."""
