"""Changes to the ads of a cluster's jobs, and the record of those that a site's transforms made.

A rerun undoes them by that record, or its copies would be transformed twice.
"""

import json

from ..classad import Attributes, ClassAd, literal

Changes = dict[str, str | None]  # the new text of each attribute, or None to take it away

# As JSON, each changed attribute's text before and after. A job's has only what differs from its
# cluster's, with null for what was not changed. It is private, like an environment.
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


def recording(job: ClassAd, changes: Changes, cluster: ClassAd | None = None) -> Changes:
    """The change that records these, as far as the record of the job's `cluster` does not."""
    shared = _record(cluster)
    whole = dict.fromkeys(shared) | {name: [job.text(name), text] for name, text in changes.items()}
    own = {name: texts for name, texts in whole.items() if texts != shared.get(name)}
    return {TRANSFORM_RECORD: literal(json.dumps(own))} if own else {}


def undoing(job: ClassAd) -> Changes:
    """The changes that undo the transforms. What has been edited since stays as it is."""
    return {
        name: texts[0]
        for name, texts in (_record(job.parent) | _record(job)).items()
        if texts and (job.text(name) or "undefined") == (texts[1] or "undefined")
    }


def _record(ad: ClassAd | None) -> dict[str, list[str | None] | None]:
    return dict(json.loads(ad.string(TRANSFORM_RECORD, "{}"))) if ad else {}
