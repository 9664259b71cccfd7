# copy_to_spool runs the program as it was at submit.
. "$CASE_LIB"
script job.sh <<<'echo as submitted'
printf '%s\n' 'executable = job.sh' 'should_transfer_files = YES' 'copy_to_spool = true' 'output = job.out' 'hold = true' 'queue' >job.sub
id=$(submit job.sub)
script job.sh <<<'echo as edited'
condor_release "$id" >/dev/null && finish "$id"
cat job.out
