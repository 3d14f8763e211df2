"""How files and streams move between the shadow and a machine."""

from .codec import Record


class OutputFile(Record):
    name: str
    size: int
    mode: int
