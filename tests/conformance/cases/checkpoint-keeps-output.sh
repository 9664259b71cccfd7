# With erase_output_and_error_on_restart = false, a vacated job that made no file keeps what it printed.
. "$CASE_LIB"
script job.sh <<<'echo run; [ -e "$1" ] || { touch "$1"; exec sleep 100; }'
printf '%s\n' 'executable = job.sh' "arguments = $PWD/ready" 'output = out' 'should_transfer_files = YES' \
  'when_to_transfer_output = ON_EXIT_OR_EVICT' 'erase_output_and_error_on_restart = false' 'queue' >job.sub
id=$(submit job.sub) && poll test -e ready
condor_vacate_job "$id" >/dev/null
finish "$id"
cat out
