# A running job that its own policy holds or removes logs no eviction, unless it is local.
. "$CASE_LIB"
script job.sh <<<'exec sleep 300'
printf '%s\n' 'executable = job.sh' 'started = JobStatus == 2 && NumJobStarts > 0' 'queue' >job.sub
submit log=hold.log 'periodic_hold=$(started)' job.sub >/dev/null
submit log=remove.log 'periodic_remove=$(started)' job.sub >/dev/null
submit log=local.log universe=local 'periodic_hold=$(started)' job.sub >/dev/null
printf '%s\n' 'JOB A job.sub' 'VARS A periodic_remove="$(started)"' 'JOBSTATE_LOG states' >job.dag
condor_submit_dag job.dag >/dev/null
for log in hold.log remove.log local.log; do
  poll grep -qE '^(009|012) ' "$log"
  echo "$log $(events "$log")"
done
poll grep -q DAGMAN_FINISHED states
awk '$2 == "A" { print $3 }' states | xargs
