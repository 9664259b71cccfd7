import _roost_path  # type: ignore[import-not-found]  # noqa: F401
import classad2 as classad  # type: ignore[import-untyped]  # noqa: F401

from roost.compat.bindings import *  # noqa: F403
from roost.compat.config import VERSION

__version__ = VERSION
