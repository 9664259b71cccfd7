from roost.compat.bindings import *  # noqa: F403
