# The job state log tells of scripts, failures and retries, and numbers each try of a node.
. "$DAG_LIB"
printf '%s\n' 'executable = /bin/sh' "arguments = \"-c 'exit \$(code)'\"" '+pegasus_site = "here"' 'queue' >step.sub
printf '%s\n' 'JOB a step.sub' 'JOB b step.sub' 'VARS a code="0"' 'VARS b code="3"' 'SCRIPT PRE a /bin/true' 'SCRIPT POST a /bin/true' \
  'RETRY b 1' 'PARENT a CHILD b' 'JOBSTATE_LOG states.txt' >flow.dag
echo "exit code: $(run_dag flow.dag)"
echo "exit code: $(run_dag flow.dag)"
cut -d' ' -f2- states.txt | sed -E 's/[0-9]+\.0/ID/'
