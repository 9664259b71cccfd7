"""Bounds on a workflow, far above real use."""

MAX_NODES = 1_000_000
MAX_COMMANDS = 10_000_000  # With every splice and include counted as often as it is used.
MAX_EDGE_ENDS = 20_000_000  # Names on PARENT lines, where a splice counts as its first or last nodes.
MAX_VARS = 20_000_000  # Over all nodes, with ALL_NODES counted once for each.
MAX_NESTING = 50
MAX_FAULTS = 1_000
MAX_CHECKED_DESCRIPTIONS = 10_000
