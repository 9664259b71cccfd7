#!/usr/bin/env python3
"""Write a bag of nodes that stops at 75% in two ways, as recipe.dag and stop-at.dag."""

import argparse
from pathlib import Path

RULES = {
    "recipe.dag": "SCRIPT POST ALL_NODES enough.py $JOBID $RETURN\nABORT-DAG-ON ALL_NODES 124 RETURN 0\n",
    "stop-at.dag": "STOP-AT 75%\n",
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("nodes", type=int, nargs="?", default=1000)
bag = "".join(f"JOB node{number} work.sub\n" for number in range(parser.parse_args().nodes))
for name, rule in RULES.items():
    Path(name).write_text(f"{rule}\n{bag}")
