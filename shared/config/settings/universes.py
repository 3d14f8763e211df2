"""Settings of the Java, container and parallel universes."""

from ..setting import Setting, expression, optional, text, words
from .startd import arguments

## Java
JAVA = Setting("JAVA", text, "java")
"""The JVM, as a path or a name on the startd's PATH. If empty, the machine offers no Java."""
JAVA_EXTRA_ARGUMENTS = Setting("JAVA_EXTRA_ARGUMENTS", arguments, "")
"""Options for every JVM."""
JAVA_MAXHEAP_ARGUMENT = Setting("JAVA_MAXHEAP_ARGUMENT", text, "-Xmx")
"""The option that sizes the heap. If empty, none is given."""
JAVA_CLASSPATH_ARGUMENT = Setting("JAVA_CLASSPATH_ARGUMENT", text, "-classpath")
"""The option that gives the class path."""
JAVA_CLASSPATH_SEPARATOR = Setting("JAVA_CLASSPATH_SEPARATOR", text, ":")
"""What separates the entries of the class path."""
JAVA_CLASSPATH_DEFAULT = Setting("JAVA_CLASSPATH_DEFAULT", words, ".")
"""Entries of the class path that come before the job's."""

## Containers
SINGULARITY = Setting("SINGULARITY", text, "apptainer")
"""Apptainer, as a path or a name on the startd's PATH. If empty, it is not used."""
SINGULARITY_EXTRA_ARGUMENTS = Setting("SINGULARITY_EXTRA_ARGUMENTS", arguments, "")
"""More options for `apptainer exec`."""
SINGULARITY_BIND_EXPR = Setting("SINGULARITY_BIND_EXPR", optional(expression), "")
"""An expression for the host's folders that containers see, such as `"/cvmfs /data:/mnt:ro"`."""
SINGULARITY_TARGET_DIR = Setting("SINGULARITY_TARGET_DIR", text, "")
"""The default `container_target_dir` of a job."""

## Parallel jobs
PARALLEL_ADDRESS = Setting("PARALLEL_ADDRESS", text, "")
"""The IPv4 address or name at which a job's other nodes reach this machine. If empty, it is
`FULL_HOSTNAME` in a shared pool, and loopback in a personal one."""
MPIRUN = Setting("MPIRUN", text, "mpirun")
"""Open MPI's mpirun, as a path or a name on the startd's PATH. If empty, MPI is not offered."""
PVM = Setting("PVM", text, "pvm")
"""PVM's console, as a path or a name on the startd's PATH. If empty, PVM is not offered."""
