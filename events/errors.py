"""The errors that a caller is meant to see. Anything else is a bug in Roost."""


class RoostError(Exception):
    """Something could not be done; the message names the cause."""


class NoPoolError(RoostError):
    """No pool is running in this folder, or it does not answer."""


class OutcomeUnknownError(NoPoolError):
    """A command was sent and no answer came. It may have been carried out; the message says how to check."""


class RefusedError(RoostError):
    """The pool understood the request and turned it down."""


class NotNowError(RefusedError):
    """What was asked for is not there now, and may be later."""


class WaitTimeoutError(RoostError, TimeoutError):
    """The jobs had not ended when the time allowed ran out."""


class CredentialsError(NoPoolError):
    """The broker refuses the caller's credentials."""
