import _roost_path  # type: ignore[import-not-found]  # noqa: F401

from roost.compat.bindings.version1 import *  # noqa: F403
