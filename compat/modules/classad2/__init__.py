from roost.compat.classad import *  # noqa: F403
