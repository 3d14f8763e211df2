"""The errors of both versions. Version 2 shows only their base.

Scripts catch them by the built-in classes too, so each has the bases that HTCondor gave it.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kuntur.shared.classad import ClassAdSyntaxError

latest = threading.local()  # its `problem` is the thread's last syntax error


class ClassAdException(Exception):
    """The base of this module's errors."""


class ClassAdParseError(ClassAdException, ValueError, SyntaxError, RuntimeError):
    """Text is not an expression or an ad."""

    __str__ = Exception.__str__  # SyntaxError's would hide the message


class ClassAdValueError(ClassAdException, ValueError, RuntimeError, TypeError):
    """A value has no counterpart in the other language."""


class ClassAdEvaluationError(ClassAdException, TypeError, RuntimeError):
    """An expression does not give the kind of value that is needed."""


class ClassAdTypeError(ClassAdException, TypeError, ValueError):
    """An argument has the wrong type."""


class ClassAdEnumError(ClassAdException, TypeError):
    """An argument is not a member that can be used here."""


class ClassAdInternalError(ClassAdException, ValueError, RuntimeError):
    """Never raised here. Scripts name it when they catch errors."""


class ClassAdOSError(ClassAdException, OSError, RuntimeError):
    """Never raised here. Scripts name it when they catch errors."""


@contextmanager
def parse_errors() -> Iterator[None]:
    try:
        yield
    except ClassAdSyntaxError as error:
        latest.problem = str(error)
        raise ClassAdParseError(str(error)) from None
