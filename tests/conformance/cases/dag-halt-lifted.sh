# A halted DAG goes on once the halt file is gone, and one left from an earlier run halts nothing.
. "$DAG_LIB"
printf '%s\n' 'executable = /bin/sh' "arguments = \"-c '\$(work)'\"" 'queue' >step.sub
cat >flow.dag <<'END'
JOB waits step.sub
JOB halts step.sub
JOB after step.sub
VARS waits work="touch waiting; until [ -e after.ran ]; do sleep 0.2; done"
VARS halts work="until [ -e waiting ]; do sleep 0.2; done; touch flow.dag.halt"
VARS after work="touch after.ran"
PARENT halts CHILD after
END
touch flow.dag.halt
id=$(start_dag flow.dag)
poll test -e waiting && poll test -e flow.dag.halt && poll prints waits queued "$id"
poll grep -qi "is halted" flow.dag.dagman.out
ls after.ran 2>/dev/null || echo "halted"
rm flow.dag.halt
echo "exit code: $(await_dag "$id")"
