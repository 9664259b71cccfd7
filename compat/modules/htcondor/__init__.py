from roost.compat.bindings.version1 import *  # noqa: F403
