"""The exceptions of `dags`, under HTCondor's names."""


class DAGsException(Exception):
    pass


class CannotInvertFormat(DAGsException):
    pass


class DuplicateNodeName(DAGsException):
    pass


class IncompatibleGrouper(DAGsException):
    pass


class LayerNameContainsSeparator(DAGsException):
    pass


class NoRescueFileFound(DAGsException):
    pass


class OneToOneEdgeNeedsSameNumberOfVars(DAGsException):
    pass


class UnrecognizedWalkOrder(DAGsException):
    pass
