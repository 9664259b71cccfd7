# job_ad_information_attrs follows each record with one that has those attributes, $$() filled in. Lists are left out.
. "$CASE_LIB"
printf '%s\n' 'executable = /bin/false' 'log = job.log' '+Site = "on $$(OpSys)"' '+Sum = 1 + 2' '+List = {1}' \
  'job_ad_information_attrs = Site, Sum List Nothing' 'queue' >job.sub
id=$(submit job.sub) && finish "$id" && poll grep -q ULOG_JOB_TERMINATED job.log
sed -n '/^005/,$p' job.log | grep -E '^(Site|Sum|List|Nothing|ReturnValue|MyType|Trigger[A-Za-z]*) = '
grep -o -E 'ULOG_(SUBMIT|EXECUTE|JOB_TERMINATED)' job.log
fields "$id" MATCH_OpSys MATCH_EXP_Site
