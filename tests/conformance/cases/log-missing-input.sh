# A job whose input is missing never executes, and logs an error and an eviction before its hold.
. "$CASE_LIB"
printf '%s\n' 'executable = /bin/true' 'should_transfer_files = YES' 'transfer_input_files = gone' 'skip_filechecks = true' 'log = job.log' 'queue' >job.sub
id=$(submit job.sub) && await "$id" 'JobStatus == 5' && poll grep -q '^012' job.log
fields "$id" HoldReasonCode NumJobStarts NumHoldsByReason.TransferInputError CommittedTime
events job.log
