"""The exceptions of HTCondor's `classad` module. `classad2` names only the first."""


class ClassAdException(Exception):
    pass


class ClassAdEnumError(ClassAdException, TypeError):
    pass


class ClassAdEvaluationError(ClassAdException, TypeError, RuntimeError):
    pass


class ClassAdInternalError(ClassAdException, ValueError, RuntimeError):
    pass


class ClassAdOSError(ClassAdException, OSError, RuntimeError):
    pass


class ClassAdParseError(ClassAdException, ValueError, SyntaxError, RuntimeError):
    def __init__(self, message: str) -> None:
        super().__init__(message)
        self.msg = message  # A SyntaxError shows this, not its arguments.


class ClassAdTypeError(ClassAdException, TypeError, ValueError):
    pass


class ClassAdValueError(ClassAdException, ValueError, RuntimeError, TypeError):
    pass
