# noop_job completes a job at once, wherever it could have run, with the exit that it names.
. "$CASE_LIB"
printf '%s\n' 'executable = /bin/touch' 'arguments = ran.$(Process)' 'log = job.log' 'noop_job = ProcId != 1' \
  'noop_job_exit_code = $(Process)' 'requirements = MY.ProcId == 1' 'queue 3' >job.sub
id=$(submit job.sub) && finish "$id"
show "$id" JobStatus NumJobStarts
ls ran.*
events job.log
grep -o 'return value [0-9]*' job.log | sort
