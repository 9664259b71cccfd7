"""Bounds on a submission, far above real use. docs/submit-files.md states each."""

MAX_RANKS = 1_000
MAX_JOBS = 2_000_000
MAX_VALUE_CHARS = 8 * 2**20
MAX_COLUMN_CHARS = 512 * 2**20
MAX_PARAM_CHARS = 4096
MAX_MACRO_DEPTH = 64
MAX_INCLUDE_DEPTH = 20
MAX_INCLUDES = 10_000
