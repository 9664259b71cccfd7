#!/bin/bash
# openmpi.sh PROGRAM [ARGUMENT...] runs an Open MPI 5 program with one process in each rank's own run.
#
# Rank 0 runs mpirun, which would use ssh to start a daemon on each other host. It is given this script
# instead, which leaves the daemon's command in the job's folder. The rank that it is meant for runs it.
set -euo pipefail

if [[ $1 == --agent ]]; then
    rank=${2#rank}
    shift 2
    echo "$*" >"$MPI_POST/$rank.part"
    exec mv "$MPI_POST/$rank.part" "$MPI_POST/$rank"
fi

# Open MPI will not start without a home, and a job is given none.
export HOME=${HOME:-$TMPDIR}

# Named for this start of the job, so that no rank finds a command from before an eviction.
export MPI_POST=$PWD/.mpi.$ROOST_PARALLEL_RUN

# mpirun splits the agent's command at spaces, which the job's folder may have in its name.
ln -s "$(realpath "$0")" "$TMPDIR/agent"
export PATH=$PATH:$TMPDIR

if ((ROOST_JOB_RANK > 0)); then
    until [[ -e $MPI_POST/$ROOST_JOB_RANK ]]; do sleep 0.1; done
    exec sh "$MPI_POST/$ROOST_JOB_RANK"
fi

mkdir "$MPI_POST"
trap 'rm -r "$MPI_POST"' EXIT
hosts=localhost
for ((rank = 1; rank < _CONDOR_NPROCS; rank++)); do hosts+=,rank$rank; done

# A pool's machines share one host, so the ranks talk over loopback. Open MPI's own daemons refuse to.
# Roost has already shared out the cpus.
mpirun --allow-run-as-root --host "$hosts" -n "$_CONDOR_NPROCS" --bind-to none \
    --leave-session-attached \
    --prtemca plm ssh --prtemca plm_ssh_agent "agent --agent" --prtemca plm_ssh_no_tree_spawn 1 \
    --prtemca prte_do_not_resolve 1 \
    --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo \
    "$@"
