"""Real notebooks, run by nbclient on a kernel of this interpreter."""

import nbformat
from nbclient import NotebookClient

from tests.pools import PATIENCE_S


def notebook(*cells):
    """Its `execute()` runs the cells, in the current folder and environment."""
    document = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    return NotebookClient(document, kernel_name="python3", timeout=PATIENCE_S)


def outputs(*cells):
    """What each cell shows once all have run."""
    return [cell.outputs for cell in notebook(*cells).execute().cells]
