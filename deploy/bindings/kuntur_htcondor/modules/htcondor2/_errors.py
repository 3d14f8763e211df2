"""The errors of both versions, and the way in which a missing feature fails.

Scripts catch errors by the built-in classes too, so each has the bases that HTCondor gave it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from kuntur.shared.client import NoPoolError, RefusedError
from kuntur.shared.errors import KunturError
from kuntur.shared.eventlog.reader import EventLogError


class HTCondorException(Exception):
    """The base of this module's errors."""


class HTCondorIOError(HTCondorException, OSError, RuntimeError, ValueError):
    """The schedd is away or has refused, or a log cannot be read."""


class HTCondorLocateError(HTCondorException, OSError, RuntimeError, ValueError):
    """The daemon that was asked for is not in the pool."""


class HTCondorValueError(HTCondorException, ValueError, RuntimeError):
    """A submit description, a constraint or another argument has a mistake."""


class HTCondorTypeError(HTCondorException, TypeError, RuntimeError, ValueError):
    """An argument has the wrong type."""


class HTCondorEnumError(HTCondorException, ValueError, NotImplementedError):
    """A part of HTCondor's interface was used that Kuntur lacks."""


class HTCondorReplyError(HTCondorException, RuntimeError, ValueError):
    """Never raised here. Scripts name it when they catch errors."""


class HTCondorInternalError(HTCondorException, RuntimeError, TypeError, ValueError):
    """Never raised here. Scripts name it when they catch errors."""


@contextmanager
def htcondor_errors() -> Iterator[None]:
    """Turns Kuntur's errors into those that HTCondor's scripts catch."""
    try:
        yield
    except (NoPoolError, RefusedError, EventLogError) as error:
        raise HTCondorIOError(str(error)) from None
    except KunturError as error:
        raise HTCondorValueError(
            "\n".join([str(error), *getattr(error, "__notes__", ())])
        ) from None


def refuse(feature: str, advice: str) -> NoReturn:
    raise HTCondorEnumError(f"Kuntur does not have {feature}. {advice}")


def missing(feature: str, advice: str) -> Callable[..., NoReturn]:
    """Stands for a function or a class, so that a script which only imports it still runs."""

    def fail(*_arguments: object, **_options: object) -> NoReturn:
        refuse(feature, advice)

    return fail
