"""The exceptions of HTCondor's `htcondor` module. `htcondor2` names only the first."""

from collections.abc import Iterator
from contextlib import contextmanager

from roost.events.errors import RoostError
from roost.formats.errors import FormatError


class HTCondorException(Exception):
    pass


class HTCondorEnumError(HTCondorException, ValueError, NotImplementedError):
    pass


class HTCondorInternalError(HTCondorException, RuntimeError, TypeError, ValueError):
    pass


class HTCondorIOError(HTCondorException, OSError, RuntimeError, ValueError):
    pass


class HTCondorLocateError(HTCondorException, OSError, RuntimeError, ValueError):
    pass


class HTCondorReplyError(HTCondorException, RuntimeError, ValueError):
    pass


class HTCondorTypeError(HTCondorException, TypeError, RuntimeError, ValueError):
    pass


class HTCondorValueError(HTCondorException, ValueError, RuntimeError):
    pass


@contextmanager
def translated(bad_input: type[HTCondorException] = HTCondorValueError) -> Iterator[None]:
    """Raise Roost's errors as those that callers of the bindings catch, with the same message."""
    try:
        yield
    except FormatError as error:
        raise bad_input(str(error)) from None
    except RoostError as error:
        raise HTCondorIOError(str(error)) from None
