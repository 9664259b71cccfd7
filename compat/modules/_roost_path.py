"""Lets an interpreter without Roost use the one that `roost env` linked into the pool's folder."""

import os
import sys

if sys.version_info < (3, 11):  # noqa: UP036
    raise ImportError(f"Roost's HTCondor modules need Python 3.11 or later, and {sys.executable} is older")
# Last on the path, so that it hides nothing that the interpreter does have.
if os.environ.get("ROOST_HOME"):
    sys.path.append(os.path.join(os.environ["ROOST_HOME"], "python"))
