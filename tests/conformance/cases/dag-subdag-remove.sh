# Removing a workflow removes the jobs of its sub-DAGs too, and each level leaves a rescue file.
. "$DAG_LIB"
cat >step.sub <<'END'
executable = /bin/sh
arguments = "-c 'echo $(JOB) >>ran; exit $(code:0)'"
queue
END
printf 'executable = /bin/true\nhold = true\nqueue\n' >held.sub
printf 'JOB early step.sub\nJOB stuck held.sub\nPARENT early CHILD stuck\n' >inner.dag
echo 'SUBDAG EXTERNAL inner inner.dag' >flow.dag
id=$(start_dag -batch-name "nest$$" flow.dag)
poll prints inner queued "$id"
inner=$(condor_q -constraint "DAGManJobId == $id" -af ClusterId)
poll prints stuck queued "$inner"
condor_q -constraint "DAGManJobId == $inner" -af "JobBatchName == \"nest$$\"" "JobBatchId == \"$id.0\""
condor_rm "$id" >/dev/null
poll in_history "$id" && poll in_history "$inner" && poll prints '' queued "$inner"
condor_history -constraint "ClusterId == $id || DAGManJobId == $id || DAGManJobId == $inner" -af DAGNodeName JobStatus | sort
echo ./*.rescue*
grep -h '^DONE' ./*.rescue*
