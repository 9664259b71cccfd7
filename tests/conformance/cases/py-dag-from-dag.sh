# Submit.from_dag describes a manager job, in both versions of the bindings.
. "$DAG_LIB"
cat >step.sub <<'END'
executable = /bin/sh
arguments = "-c 'echo $(JOB) >>ran; exit $(code:0)'"
queue
END
cat >start.py <<'END'
import importlib, sys

htcondor = importlib.import_module(sys.argv[1])
description = htcondor.Submit.from_dag(sys.argv[2], {"maxjobs": 1, "batch-name": "from-python"})
print(htcondor.Schedd().submit(description).cluster())
END
for module in htcondor htcondor2; do
  echo "JOB $module step.sub" >$module.dag
  id=$(python3 start.py $module $module.dag)
  echo "exit: $(await_dag "$id"), ran: $(in_order ran)"
  condor_history "$id" -limit 1 -af JobBatchName DAGMan_MaxJobs DAG_NodesDone
done
