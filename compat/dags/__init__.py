"""HTCondor's `dags` package, which builds a workflow in layers and writes its files. See docs/bindings.md."""

from roost.compat.dags import exceptions
from roost.compat.dags.edges import BaseEdge, Grouper, JoinFactory, JoinNode, ManyToMany, OneToOne, Slicer
from roost.compat.dags.graph import DAG, DotConfig, NodeStatusFile
from roost.compat.dags.names import DEFAULT_SEPARATOR, NodeNameFormatter, SimpleFormatter
from roost.compat.dags.nodes import (
    BaseNode,
    DAGAbortCondition,
    FinalNode,
    NodeLayer,
    Nodes,
    Script,
    SubDAG,
    WalkOrder,
)
from roost.compat.dags.rescuing import find_rescue_file, rescue
from roost.compat.dags.writing import CONFIG_FILE_NAME, DEFAULT_DAG_FILE_NAME, write_dag

__all__ = [
    "CONFIG_FILE_NAME",
    "DAG",
    "DEFAULT_DAG_FILE_NAME",
    "DEFAULT_SEPARATOR",
    "BaseEdge",
    "BaseNode",
    "DAGAbortCondition",
    "DotConfig",
    "FinalNode",
    "Grouper",
    "JoinFactory",
    "JoinNode",
    "ManyToMany",
    "NodeLayer",
    "NodeNameFormatter",
    "NodeStatusFile",
    "Nodes",
    "OneToOne",
    "Script",
    "SimpleFormatter",
    "Slicer",
    "SubDAG",
    "WalkOrder",
    "exceptions",
    "find_rescue_file",
    "rescue",
    "write_dag",
]
