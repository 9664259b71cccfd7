# $RETURN is minus the signal for a killed job and -1002 for a removed one, and a removed job is retried.
. "$DAG_LIB"
cat >step.sub <<'END'
executable = /bin/sh
arguments = "-c 'echo $(JOB) >>ran; exit $(code:0)'"
queue
END
cat >note.sh <<'END'
#!/bin/sh
echo "$@" >>noted
END
chmod +x note.sh
printf '#!/bin/sh\nkill -9 $$\n' >die.sh; chmod +x die.sh
printf 'executable = die.sh\nqueue\n' >die.sub
printf 'executable = /bin/true\nhold = true\nqueue\n' >held.sub
cat >flow.dag <<'END'
JOB killed die.sub
JOB removed held.sub
JOB retried held.sub
SCRIPT POST killed note.sh $JOB $RETURN
SCRIPT POST removed note.sh $JOB $RETURN
SCRIPT PRE retried note.sh $JOB $RETRY $MAX_RETRIES
RETRY retried 1
END
id=$(start_dag flow.dag)
poll prints 'removed retried' queued "$id"
condor_rm -constraint "DAGManJobId == $id && JobStatus == 5" >/dev/null
poll grep 'retried 1' noted
poll prints retried queued "$id"
condor_release -constraint "DAGManJobId == $id" >/dev/null
echo "exit: $(await_dag "$id")"
sort noted
