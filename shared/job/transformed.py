"""Changes to the ads of a cluster's jobs, and the record of those that a site's transforms made.

A rerun undoes them by that record, or its copies would be transformed twice.
"""

import json

from ..classad import Attributes, ClassAd, literal

Changes = dict[str, str | None]  # the new text of each attribute, or None to take it away

# As JSON, each changed attribute's text before and after. It is private, like an environment.
TRANSFORM_RECORD = "TransformRecord"


def with_changes(attributes: Attributes, changes: Changes) -> Attributes:
    keys = set(map(str.lower, changes))
    kept = {name: text for name, text in attributes.items() if name.lower() not in keys}
    return kept | {name: text for name, text in changes.items() if text is not None}


def own_changes(job: ClassAd, changes: Changes, shared: Changes, cluster: ClassAd) -> Changes:
    """How the job's own attributes must change, for its whole ad to change by `changes`.

    `cluster` is its cluster's ad after that has changed by `shared`.
    """
    wanted = {name.lower(): (name, job.text(name)) for name in shared}
    wanted |= {name.lower(): (name, text) for name, text in changes.items()}
    return {
        name: None if text == cluster.text(name) else text or "undefined"
        for name, text in wanted.values()
    }


def with_record(job: ClassAd, changes: Changes) -> Changes:
    """Those changes that make a difference to the job, and the record of them."""
    made = {name: text for name, text in changes.items() if text != job.text(name)}
    record = {name: (job.text(name), text) for name, text in made.items()}
    return made | {TRANSFORM_RECORD: literal(json.dumps(record))} if made else {}


def undoing(job: ClassAd) -> Changes:
    """The changes that undo the transforms. What has been edited since stays as it is."""
    record = json.loads(job.string(TRANSFORM_RECORD, "{}"))
    return {
        name: before
        for name, (before, after) in record.items()
        if (job.text(name) or "undefined") == (after or "undefined")
    }
