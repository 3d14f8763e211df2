"""What an expression's value depends on: attributes, and markers for what no name shows."""

import re
from collections.abc import Collection

from ...shared.classad import ClassAd, references
from ...shared.classad.scope import PREDEFINED

Names = tuple[str, ...]  # of attributes and markers: in lower case, and sorted

UNSTEADY = "(unsteady)"  # the same attributes may give another answer another time
OWN_SLOT = "(own slot)"  # no slot can stand in for another
OWN_JOB = "(own job)"  # nor any job

# The clock, chance, a clause that reads its own whole, and reading in the scope of a nested ad.
_UNSTEADY = re.compile(
    r"\b((currenttime|requirements)\b|(\w*time|random|eval\w*|countmatches)\s*\()|[\w)]\s*\[",
    re.IGNORECASE,
)
_RANDOM = re.compile(r"\brandom\s*\(", re.IGNORECASE)
_EVAL = re.compile(r"\beval\s*\(", re.IGNORECASE)
_IN_CONTEXTS = re.compile(r"\b(evalineachcontext|countmatches)\s*\(", re.IGNORECASE)
_WHOLE_ADS = PREDEFINED - {"currenttime"}


def inputs(ad: ClassAd, texts: Collection[str]) -> tuple[set[str], set[str]]:
    """As `references`, with any markers on both sides."""
    own, other = references(ad, texts)
    reached = ";".join([*texts, *filter(None, map(ad.find, own))])
    is_unsteady = _UNSTEADY.search(reached)
    if is_unsteady and _IN_CONTEXTS.search(reached):
        other |= own  # the ad around the contexts has the first say on a bare name
    has_whole_ad = not (_WHOLE_ADS.isdisjoint(own) and _WHOLE_ADS.isdisjoint(other))
    if has_whole_ad or (is_unsteady and _EVAL.search(reached)):
        markers = {UNSTEADY, OWN_SLOT, OWN_JOB}  # it may make up a name
    elif is_unsteady:
        markers = {UNSTEADY, OWN_SLOT} if _RANDOM.search(reached) else {UNSTEADY}
    else:
        return own, other
    return own | markers, other | markers
