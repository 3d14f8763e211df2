"""The submit language: turns a description of jobs into their attributes.

    description = Description.from_file("job.sub")  # or from_text, from_mapping
    with Schedd() as schedd:
        schedd.submit(build(description, schedd.config, schedd.new_cluster))

A mistake of any kind raises `SubmitError`, which names the file and line. The main modules:

    reader           `build`: runs the description, and makes jobs at each queue statement
    queue_statement  reads that statement, with `item_lists`, `table_files` and `table_columns`
    templates        `use TEMPLATE : Name`, in a reader that others may subclass
    host_templates   limits what a host's template may set on a laptop
    keys, values     declare the submit keys, and the kinds of value that they take
    rules/           turn keys into attributes, through a `draft.JobDraft`
    factory          applies the rules, redoing only what changes from job to job
    build_cache      lets it do the same from one description to the next
    name_clashes     finds files that would overwrite each other
    job_sets         reads a job set file, whose jobs share one table
    provenance       records which files a cluster was made from
"""

from .build_cache import BuildCache
from .description import Description, SubmitOptions
from .reader import build
from .values import SubmitError

__all__ = ["BuildCache", "Description", "SubmitError", "SubmitOptions", "build"]
