# A HOLD script runs when a job of its node is held, and the node goes on after a release.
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
cat >gate.sub <<'END'
executable = /bin/sh
arguments = "-c 'touch started; until [ -e go ]; do sleep 0.2; done'"
queue
END
cat >flow.dag <<'END'
JOB gate gate.sub
JOB next step.sub
SCRIPT HOLD gate note.sh $JOB $RETRY
PARENT gate CHILD next
END
id=$(start_dag flow.dag)
poll test -e started
condor_hold -constraint "DAGManJobId == $id" >/dev/null
poll test -s noted
touch go
condor_release -constraint "DAGManJobId == $id" >/dev/null
echo "exit: $(await_dag "$id"), ran: $(in_order ran), noted: $(in_order noted)"
grep -o '^0[01][0-9]' flow.dag.nodes.log | paste -sd' '
