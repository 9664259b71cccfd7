import _roost_path  # type: ignore[import-not-found]  # noqa: F401

from roost.compat.classad import *  # noqa: F403

__version__ = version()  # noqa: F405
