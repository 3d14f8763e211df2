"""Whole ads, one after another, in the forms of -long, -json, -jsonl and -xml."""

from collections.abc import Iterable, Iterator, Sequence

from ...shared.classad import Attributes, ClassAd, formats
from ...shared.classad.unparse import HTCONDOR


def whole_ads(ads: Iterable[ClassAd], form: str, names: Sequence[str] = ()) -> Iterator[str]:
    """With `names`, only those attributes."""
    wanted = {name.lower() for name in names}
    chosen = (_sorted_attributes(ad, wanted) for ad in ads)
    match form:
        case "json":
            return _listed(map(formats.json_object, chosen), "[", "]")
        case "jsonl":
            return (formats.json_object(ad, indent=None) + "\n" for ad in chosen)
        case "xml":
            return iter([formats.write_xml(chosen)])
        case "new":
            return _listed(map(_bracketed, chosen), "{", "}")
    return (formats.write_old(ad) + "\n" for ad in chosen if ad)


def _sorted_attributes(ad: ClassAd, wanted: set[str]) -> Attributes:
    pairs = [pair for pair in ad.attributes().items() if not wanted or pair[0].lower() in wanted]
    return dict(sorted(pairs, key=lambda pair: pair[0].lower()))


def _bracketed(ad: Attributes) -> str:
    members = (f"{HTCONDOR.name(name)} = {HTCONDOR.member(text)}" for name, text in ad.items())
    return f"[ {'; '.join(members)} ]"


def _listed(items: Iterable[str], opening: str, closing: str) -> Iterator[str]:
    """An empty list prints nothing at all, which is what HTCondor's clients expect."""
    before = opening
    for item in items:
        yield f"{before}\n{item}\n"
        before = ","
    if before == ",":
        yield f"{closing}\n"
