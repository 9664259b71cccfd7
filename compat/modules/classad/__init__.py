from roost.compat.classad.version1 import *  # noqa: F403
