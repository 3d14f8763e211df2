"""The ads that a transfer plug-in reads and writes, in HTCondor's protocol."""

import os
from collections.abc import Iterable, Mapping

from ..classad import ClassAd, literal
from ..classad.formats import read_ads

Fields = Mapping[str, str | int | bool]


def encode(ads: Iterable[Fields]) -> bytes:
    """One ad to a line, spaced as HTCondor does it, since some plug-ins read them by pattern."""
    lines = ("; ".join(f"{name} = {literal(value)}" for name, value in ad.items()) for ad in ads)
    return os.fsencode("".join(f"[ {line} ]\n" for line in lines))


def decode(content: bytes, source: str) -> list[ClassAd]:
    """Raises a KunturError that names `source` if the text is not ads."""
    return [ClassAd(ad) for ad in read_ads(os.fsdecode(content), source)]


def takes_many_files(description: ClassAd) -> bool:
    """From a plug-in's answer to `-classad`. If not, it is run as `PLUGIN SOURCE TARGET`."""
    return description.boolean("MultipleFileSupport") or description.integer("ProtocolVersion") > 1
