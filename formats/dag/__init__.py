"""DAGMan's language and files."""

from roost.formats.dag.drawing import dagman_dot_text, to_dot, to_mermaid
from roost.formats.dag.errors import DagError
from roost.formats.dag.graph import find_cycle
from roost.formats.dag.loading import load, parse_addition
from roost.formats.dag.manager import node_description, prepare
from roost.formats.dag.model import (
    Dag,
    DotFile,
    Edge,
    Inline,
    JobStateLog,
    Node,
    NodeKind,
    Script,
    Settings,
    StatusFile,
)
from roost.formats.dag.options import Options
from roost.formats.dag.progress import NodeProgress, NodeStatus
from roost.formats.dag.rescue import (
    next_rescue_path,
    rescue_text,
    retire_rescue_files,
    save_point_text,
    set_rescue_files_aside,
)
from roost.formats.dag.running import LIVE_MANAGERS, refuse_if_running
from roost.formats.dag.scripts import script_argv
from roost.formats.dag.status import Outcome, metrics_text, node_status_text, status_table
from roost.formats.dag.submitting import NodeFacts
from roost.formats.dag.warnings import NodeWarnings
from roost.formats.dag.writing import write_file
