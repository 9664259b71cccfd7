# remote_initialdir is the folder in which the program starts.
. "$CASE_LIB"
mkdir elsewhere
printf '%s\n' 'executable = /bin/pwd' 'output = job.out' "remote_initialdir = $PWD/elsewhere" 'queue' >job.sub
id=$(submit job.sub) && finish "$id"
find . -name job.out -exec grep -Ho '[^/]*$' {} +
