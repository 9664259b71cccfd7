# Several DAG files run as one workflow, whose submit file -no_submit leaves for condor_submit.
. "$DAG_LIB"
cat >step.sub <<'END'
executable = /bin/sh
arguments = "-c 'echo $(JOB) >>ran; exit $(code:0)'"
queue
END
echo 'JOB a step.sub' >one.dag
printf 'JOB a step.sub\nVARS a code="1"\n' >two.dag
condor_submit_dag -no_submit one.dag two.dag >/dev/null
echo "written: $(echo one.dag.*), ran: $(sorted ran)"
id=$(condor_submit -terse one.dag.condor.sub | cut -d. -f1)
echo "exit: $(await_dag "$id"), ran: $(sorted ran)"
grep '^DONE' ./*.rescue*
echo 'JOB a step.sub' >two.dag
echo "exit: $(run_dag one.dag two.dag), ran: $(sorted ran)"
