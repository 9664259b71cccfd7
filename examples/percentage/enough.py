#!/usr/bin/env python3
"""A POST script, `enough.py $JOBID $RETURN`, that exits 124 once 75% of the nodes have succeeded."""

import sys

import htcondor

THRESHOLD = 0.75
ENOUGH = 124

cluster, returned = sys.argv[1].partition(".")[0], int(sys.argv[2])
if returned != 0:
    sys.exit(1)

schedd = htcondor.Schedd()
[job] = schedd.history(f"ClusterId=={cluster}", ["DAGManJobId"], match=1)
[manager] = schedd.query(f"ClusterId=={job['DAGManJobId']}", ["DAG_NodesDone", "DAG_NodesTotal"])

# The node that this script judges is not yet counted as done.
share = (manager["DAG_NodesDone"] + 1) / manager["DAG_NodesTotal"]
sys.exit(ENOUGH if share >= THRESHOLD else 0)
