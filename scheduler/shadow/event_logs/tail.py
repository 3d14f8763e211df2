"""Reads from the end of a log how far an interrupted writer got."""

TAIL_BYTES = 2**19


class Tail:
    """Other writers may share the log, so its events need not be next to each other."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._lines = set(content.splitlines())

    def __bool__(self) -> bool:
        return bool(self._content)

    def holds(self, event: bytes, twins: int) -> bool:
        """Whether it has this event, beyond the `twins` earlier ones that read the same."""
        return self._lines.issuperset(event.splitlines()) and self._content.count(event) > twins

    def begun(self, event: bytes) -> int:
        """How many bytes of the event, short of all, it ends with."""
        for length in range(min(len(event) - 1, len(self._content)), 0, -1):
            if event[length - 1] == self._content[-1] and self._content.endswith(event[:length]):
                return length
        return 0
