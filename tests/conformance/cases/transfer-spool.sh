# -spool copies the inputs at submit, and keeps the outputs until condor_transfer_data.
. "$CASE_LIB"
script job.sh <<<'cat in.txt data/deep.txt - >answer.txt; echo said; echo more >extra.txt'
mkdir data results && echo first >in.txt && echo deep >data/deep.txt && echo typed >stdin.txt
printf '%s\n' 'executable = job.sh' 'should_transfer_files = YES' 'transfer_input_files = in.txt, data' 'input = stdin.txt' \
  'output = results/job.out' 'transfer_output_remaps = "extra.txt = results/moved.txt"' 'requirements = MY.Go =?= true' 'queue' >job.sub
id=$(submit -spool job.sub)
echo second >in.txt && rm -r job.sh data stdin.txt
condor_qedit "$id" Go true >/dev/null
await "$id" 'JobStatus == 4'
echo "in the queue: $(condor_q "$id" -af JobStatus ExitCode)"
find . -type f -name '[!.]*' | sort
condor_transfer_data "$id"
find . -type f -name '[!.]*' | sort
cat answer.txt results/job.out results/moved.txt
echo "in the queue: $(condor_q "$id" -af JobStatus)"
