"""Settings of the configuration files, the state folders and this host."""

from ..setting import Setting, boolean, integer, optional, path, regex, text, words

LOCAL_CONFIG_FILE = Setting(
    "LOCAL_CONFIG_FILE", words, "", "More configuration files, read after `LOCAL_CONFIG_DIR`."
)
LOCAL_CONFIG_DIR = Setting(
    "LOCAL_CONFIG_DIR", words, "", "Folders of more configuration files, read in order of name."
)
LOCAL_CONFIG_DIR_EXCLUDE_REGEXP = Setting(
    "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP",
    optional(regex),
    r"^([.#].*|.*~|.*\.(rpmsave|rpmnew|dpkg-old|dpkg-dist|cfsaved))$",
    "Names in `LOCAL_CONFIG_DIR` that are not read.",
)
REQUIRE_LOCAL_CONFIG_FILE = Setting(
    "REQUIRE_LOCAL_CONFIG_FILE",
    boolean,
    "true",
    "Whether a missing `LOCAL_CONFIG_FILE` is an error.",
)

LOCAL_DIR = Setting("LOCAL_DIR", path, "$(KUNTUR_HOME)", "The folder of this host's state.")
LOG = Setting("LOG", path, "$(LOCAL_DIR)/log", "The folder of the daemons' logs.")
SPOOL = Setting("SPOOL", path, "$(LOCAL_DIR)/spool", "The folder of files kept for the queue.")
EXECUTE = Setting("EXECUTE", path, "$(LOCAL_DIR)/execute", "The folder of jobs' scratch folders.")
RUN = Setting("RUN", path, "$(LOCAL_DIR)/run", "The folder of sockets and other live state.")

FULL_HOSTNAME = Setting("FULL_HOSTNAME", text, "", "This host's name.")
HOSTNAME = Setting("HOSTNAME", text, "", "`FULL_HOSTNAME` up to its first dot.")
UID_DOMAIN = Setting(
    "UID_DOMAIN", text, "$(FULL_HOSTNAME)", "Hosts with the same value have the same users."
)
FILESYSTEM_DOMAIN = Setting(
    "FILESYSTEM_DOMAIN",
    text,
    "$(FULL_HOSTNAME)",
    "Hosts with the same value share their file systems.",
)
CONDOR_HOST = Setting("CONDOR_HOST", text, "$(FULL_HOSTNAME)", "The pool's central manager.")
COLLECTOR_HOST = Setting(
    "COLLECTOR_HOST", text, "$(CONDOR_HOST)", "The pool's name, as `-pool` takes it."
)
SCHEDD_NAME = Setting(
    "SCHEDD_NAME", text, "$(FULL_HOSTNAME)", "This submit host's name, as `-name` takes it."
)

ARCH = Setting("ARCH", text, "", "The kind of processor, such as `X86_64`.")
OPSYS = Setting("OPSYS", text, "", "The operating system: `LINUX`.")
DETECTED_CPUS = Setting("DETECTED_CPUS", integer, "", "The cores that this process may use.")
DETECTED_MEMORY = Setting("DETECTED_MEMORY", integer, "", "The memory that it may use, in MiB.")
