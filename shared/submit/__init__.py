"""The submit language: from a description of jobs to their attributes.

    description = Description.from_file("job.sub")  # or from_text, from_mapping
    with Schedd() as schedd:
        schedd.submit(build(description, schedd.config, schedd.new_cluster))

`reader` runs the description. At each queue statement a `JobFactory` applies the functions in
`rules`, which read the `keys` through a `Draft` and write attributes to it. A mistake of any kind
raises `SubmitError`, which names the file and line.
"""

from .description import Description, Options
from .reader import build
from .values import SubmitError

__all__ = ["Description", "Options", "SubmitError", "build"]
