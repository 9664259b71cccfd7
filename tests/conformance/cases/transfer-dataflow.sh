# skip_if_dataflow runs a job only if an input is newer than an output.
. "$CASE_LIB"
script job.sh <<<'cp in.$1 out.$1'
for name in fresh stale absent; do echo new >in.$name; done
echo old | tee out.fresh >out.stale
touch -d '2 hours ago' job.sh in.fresh && touch -d '1 hour ago' out.*
printf '%s\n' 'executable = job.sh' 'arguments = $(Item)' 'should_transfer_files = YES' 'transfer_input_files = in.$(Item)' \
  'transfer_output_files = out.$(Item)' 'skip_if_dataflow = true' 'log = job.log' 'queue in fresh stale absent' >job.sub
id=$(submit job.sub) && finish "$id"
cat out.fresh out.stale out.absent
show "$id" JobStatus ExitCode 'DataflowJobSkipped =?= true'
events job.log
