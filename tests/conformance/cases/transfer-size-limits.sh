# A job whose inputs or outputs pass its own limit is held.
. "$CASE_LIB"
script job.sh <<<'head -c 3000000 /dev/zero >made.bin'
head -c 3000000 /dev/zero >given.bin
for limit in max_transfer_input_mb max_transfer_output_mb; do
  printf '%s\n' 'executable = job.sh' 'should_transfer_files = YES' 'transfer_input_files = given.bin' "$limit = 1" 'queue' >job.sub
  id=$(submit job.sub) && await "$id" 'JobStatus == 5' && fields "$id" HoldReasonCode
done
