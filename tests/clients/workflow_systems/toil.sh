#!/bin/bash
# A whole workflow with --batchSystem htcondor: success, a failing job, and `toil kill`. No metrics, history or real-time logging.
set -uo pipefail
cd "$(mktemp -d)"; echo "in $PWD"
export HOME=$PWD TOIL_HISTORY=False AWS_EC2_METADATA_DISABLED=true; mkdir work logs
cat > flow.py <<'P'
import os, time
from toil.common import Toil
from toil.job import Job
R = dict(cores=1, memory="500M", disk="50M")
def leaf(job, mode, n, here):
    if mode == "fail": raise RuntimeError("on purpose")
    if mode == "slow": open(here + "/started", "w").close(); time.sleep(300)
    return n * n
def root(job, mode, here): return [job.addChildJobFn(leaf, mode, n, here, **R).rv() for n in ((2, 3) if mode == "good" else (2,))]
if __name__ == "__main__":
    p = Job.Runner.getDefaultArgumentParser(); p.add_argument("--mode"); o = p.parse_args()
    with Toil(o) as t: print("RESULT", t.start(Job.wrapJobFn(root, o.mode, os.getcwd(), **R)))
P
run() { timeout 240 python flow.py "$PWD/store-$1" --mode $1 --batchSystem htcondor --workDir "$PWD/work" --coordinationDir "$PWD/work" --batchLogsDir "$PWD/logs" --retryCount 0 --publishWorkflowMetrics no --statePollingWait 1 --disableChaining true > $1.log 2>&1; }
rc=0; check() { if eval "$2"; then echo "ok   $1"; else echo "FAIL $1"; rc=1; fi; }
mine() { condor_q -constraint "IsToilJob && Iwd == \"$PWD\" && JobStatus != 3" -af ClusterId | wc -l; }
check success 'run good && grep -q "RESULT \[4, 9\]" good.log && [ $(mine) = 0 ]'
check failure '! run fail && grep -q "on purpose" fail.log && grep -q FailedJobsException fail.log && [ $(mine) = 0 ]'
run slow & for _ in $(seq 200); do [ -e started ] && break; kill -0 $! 2>/dev/null || break; sleep 1; done
toil kill "$PWD/store-slow" > kill.log 2>&1; wait
for _ in $(seq 60); do [ $(mine) = 0 ] && break; sleep 1; done
check cancel '[ -e started ] && [ $(mine) = 0 ]'
condor_rm -constraint "IsToilJob && Iwd == \"$PWD\"" >/dev/null 2>&1
exit $rc
