"""How soon to try a broker again: at once after a restart, seldom if it is gone for good."""

_FIRST_SECONDS = 0.25
_LONGEST_SECONDS = 3.0
_SHARE_OF_OUTAGE = 0.03


class ReconnectBackoff:
    """The pauses between tries, which grow with the length of the outage."""

    def __init__(self) -> None:
        self._waited = 0.0

    def next_pause(self) -> float:
        pause = min(max(_FIRST_SECONDS, self._waited * _SHARE_OF_OUTAGE), _LONGEST_SECONDS)
        self._waited += pause
        return pause
