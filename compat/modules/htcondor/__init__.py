import _roost_path  # type: ignore[import-not-found]  # noqa: F401
import classad  # type: ignore[import-not-found]  # noqa: F401

from roost.compat.bindings.version1 import *  # noqa: F403
from roost.compat.config import VERSION

__version__ = VERSION
