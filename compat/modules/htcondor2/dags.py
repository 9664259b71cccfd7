import sys

from roost.compat.dags import *  # noqa: F403
from roost.compat.dags import exceptions

sys.modules[f"{__name__}.exceptions"] = exceptions
