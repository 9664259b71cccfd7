# Holds are counted by reason, and a job that is held again still tells of the hold before.
. "$CASE_LIB"
printf '%s\n' 'executable = /bin/true' 'requirements = false' 'hold = true' 'queue' >job.sub
id=$(submit job.sub)
fields "$id" TotalSubmitProcs CommittedTime TotalSuspensions NumSystemHolds NumVacates
for subcode in 7 8; do
  condor_release "$id" >/dev/null && await "$id" 'JobStatus == 1'
  condor_hold -subcode "$subcode" "$id" >/dev/null && await "$id" 'JobStatus == 5'
  fields "$id" HoldReasonSubCode LastHoldReasonCode NumHoldsByReason.UserRequest
done
fields "$id" LastHoldReasonSubCode
