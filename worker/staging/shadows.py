"""A machine's link to the shadows, for bulk data."""


class Shadows:
    """One for the whole startd. It connects when a job first has a file to move."""

    def __init__(self, machine: str, amqp_url: str) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError
