"""Java and containers"""

from ..setting import Setting, expression, optional, text, words
from .cron import arguments

JAVA = Setting("JAVA", text, "java", "The JVM, by path or on the startd's PATH. If empty, none.")
JAVA_EXTRA_ARGUMENTS = Setting("JAVA_EXTRA_ARGUMENTS", arguments, "", "Options for every JVM.")
JAVA_MAXHEAP_ARGUMENT = Setting(
    "JAVA_MAXHEAP_ARGUMENT",
    text,
    "-Xmx",
    "The option that sizes the heap. If empty, none is given.",
)
JAVA_CLASSPATH_ARGUMENT = Setting(
    "JAVA_CLASSPATH_ARGUMENT", text, "-classpath", "The option that gives the class path."
)
JAVA_CLASSPATH_SEPARATOR = Setting("JAVA_CLASSPATH_SEPARATOR", text, ":", "What parts its entries.")
JAVA_CLASSPATH_DEFAULT = Setting(
    "JAVA_CLASSPATH_DEFAULT", words, ".", "The entries that come before the job's own."
)

SINGULARITY = Setting(
    "SINGULARITY", text, "apptainer", "Apptainer, by path or on the startd's PATH. If empty, none."
)
SINGULARITY_EXTRA_ARGUMENTS = Setting(
    "SINGULARITY_EXTRA_ARGUMENTS", arguments, "", "More options for `apptainer exec`."
)
SINGULARITY_BIND_EXPR = Setting(
    "SINGULARITY_BIND_EXPR",
    optional(expression),
    "",
    'Gives the folders that containers see, such as `"/cvmfs /data:/mnt:ro"`.',
)
SINGULARITY_TARGET_DIR = Setting(
    "SINGULARITY_TARGET_DIR", text, "", "Where the scratch folder appears, unless the job says."
)
