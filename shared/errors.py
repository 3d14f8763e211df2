"""The root of the errors that are shown to people as one message, with no traceback."""


class KunturError(Exception):
    """Something a user or operator can act on; the text says what and, if known, how."""
