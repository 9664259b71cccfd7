# PARENT and CHILD join the first and last nodes of a splice, whose names carry each level.
. "$DAG_LIB"
cat >step.sub <<'END'
executable = /bin/sh
arguments = "-c 'echo $(JOB) >>ran; exit $(code:0)'"
queue
END
printf 'JOB x step.sub\nJOB y step.sub\nPARENT x CHILD y\n' >inner.dag
printf 'JOB m step.sub\nSPLICE in inner.dag\nPARENT m CHILD in\n' >middle.dag
cat >flow.dag <<'END'
JOB first step.sub
SPLICE mid middle.dag
SPLICE tail inner.dag
FINAL last step.sub
VARS ALL_NODES code="0"
PARENT first CHILD mid
PARENT mid CHILD tail
END
echo "exit: $(run_dag flow.dag), ran: $(in_order ran)"
