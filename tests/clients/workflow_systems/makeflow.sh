#!/bin/bash
# makeflow -T condor: success, a failing rule (makeflow exits 0 then, also with -T local), Ctrl-C. It never advertises to a catalog.
set -uo pipefail
cd "$(mktemp -d)"; echo "in $PWD"; export CATALOG_HOST=127.0.0.1
rc=0; check() { if eval "$2"; then echo "ok   $1"; else echo "FAIL $1"; rc=1; fi; }
printf 'CORES=1\nMEMORY=100\nDISK=10\na:\n\techo one > a\nb: a\n\tcat a a > b\n' > good.mf
printf 'c:\n\texit 3\n' > fail.mf; printf 'd:\n\tsleep 300; touch d\n' > slow.mf
check success 'timeout 120 makeflow -T condor good.mf > good.log 2>&1 && [ $(wc -l < b) = 2 ]'
check failure 'timeout 120 makeflow -T condor -r 1 fail.mf > fail.log 2>&1; grep -q "exit code 3" fail.log'
mine() { condor_q -constraint "JobStatus <= 2 && Iwd == \"$PWD\"" -af ClusterId | wc -l; }
set -m; makeflow -T condor slow.mf > slow.log 2>&1 & pid=$!
for _ in $(seq 60); do grep -qs "^001" slow.mf.condorlog && break; sleep 1; done; before=$(mine); kill -INT $pid; wait $pid
check cancel '[ $before = 1 ] && [ $(mine) = 0 ]'
condor_rm -constraint "Iwd == \"$PWD\"" >/dev/null 2>&1
exit $rc
