# A job fetches and puts files in its submit folder, writes to its log, and sets a delayed attribute.
. "$CASE_LIB"
echo given >given.txt
script job.sh <<'END'
chirp=$1/condor_chirp
"$chirp" fetch given.txt -
echo one >line
"$chirp" put line sent.txt
echo two | "$chirp" put -mode wa - sent.txt
"$chirp" get_job_attr Project
"$chirp" get_job_attr Nothing
"$chirp" fetch missing.txt - 2>/dev/null || echo "no such file"
"$chirp" ulog "half way there"
"$chirp" set_job_attr_delayed ChirpStep 3
END
printf '%s\n' 'executable = job.sh' "arguments = $(condor_config_val LIBEXEC)" 'should_transfer_files = YES' 'want_io_proxy = true' \
  '+Project = "kelp"' 'output = out' 'log = job.log' 'queue' >job.sub
id=$(submit job.sub) && finish "$id"
cat out sent.txt
grep '^008' job.log | cut -d' ' -f5-
fields "$id" ChirpStep
ls -A | grep -c chirp
