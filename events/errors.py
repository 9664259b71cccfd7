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


class LogDamagedError(RoostError):
    def __init__(self, which: int | str) -> None:
        super().__init__(
            f"the log is damaged: commit {which} cannot be read. Run `roost doctor` on the head."
        )


class ArchiveDamagedError(LogDamagedError):
    def __init__(self, name: object) -> None:
        RoostError.__init__(
            self,
            f"the archive is damaged: {name} is missing or fails its checksum. "
            "Put back a copy of that file, or restore a backup.",
        )


class PrunedError(RoostError):
    """A reader has come only part of the way through commits that have since been pruned."""

    def __init__(self) -> None:
        super().__init__("history was pruned while it was being read; try again")
