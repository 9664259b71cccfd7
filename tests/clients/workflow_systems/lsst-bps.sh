#!/bin/bash
# The real `bps` command line with a custom job (no Butler, no quantum graph): ping, submitcmd, report, status, restart, cancel.
# Its imports are slow, so they are done once and each command runs in a fork.
set -euo pipefail
cd "$(mktemp -d)"; echo "in $PWD"; export HOME=$PWD USER=${USER:-$(id -un)} BPS_WMS_SERVICE_CLASS=lsst.ctrl.bps.htcondor.HTCondorService
cat > work.sh <<S
#!/bin/sh
case \$1 in fail) [ -e $PWD/mended ] || exit 3;; slow) exec sleep 300;; esac
S
chmod +x work.sh
cat > t.py <<'P'
import os, re, subprocess as sp, sys, time, htcondor
import lsst.ctrl.bps.htcondor, lsst.ctrl.bps.cli.cmd
from lsst.ctrl.bps.cli.bps import main
here, bad, out = os.getcwd(), [], ""
def bps(*args):
    global out
    if not (pid := os.fork()):
        fd = os.open("last.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC); os.dup2(fd, 1); os.dup2(fd, 2); sys.argv = ["bps", *args]; sys.exit(main())
    rc = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]); out = open("last.log").read()
    print("$ bps", *args, "->", rc, "\n" + out, file=open("all.log", "a")); return rc == 0
def check(name, ok): print("ok  " if ok else "FAIL", name, "" if ok else out[-300:], flush=True); ok or bad.append(name)
def run_id(): return (re.search(r"Run Id: (\S+)", out) or [0, "0"])[1]
def submit(name):
    open(name + ".yaml", "w").write(f"project: p\ncampaign: c\ncomputeSite: here\npayloadName: {name}\nsubmitPath: {here}/{name}\n"
        f"wmsConfig:\n  DAGMAN_MAX_JOBS_IDLE: 7\nrequestMemory: 128\nnumberOfRetries: 0\ncustomJob:\n  executable: {here}/work.sh\n  arguments: {name}\n")
    bps("submitcmd", name + ".yaml"); return run_id()
def finish(i):
    for _ in range(120):
        if not htcondor.Schedd().query(f"ClusterId == {int(float(i))}", ["ClusterId"]): return i != "0"
        time.sleep(1)
def running(i):
    for _ in range(600):
        if htcondor.Schedd().query(f"DAGManJobId == {int(float(i))} && JobStatus == 2", ["ClusterId"]): return
        time.sleep(0.2)
def main_checks():
    check("ping", bps("ping"))
    i = submit("good"); check("submit", finish(i))
    if i == "0": return
    check("wmsConfig is kept", "DAGMAN_MAX_JOBS_IDLE = 7" in open("good/dagman.conf").read())
    check("report by id", bps("report", "--id", i) and re.search(r"SUCCEEDED +100", out))
    check("report by path", bps("report", "--id", here + "/good") and re.search(r"SUCCEEDED +100", out))
    check("status", bps("status", "--id", i, "--hist", "1"))
    i = submit("fail"); check("failure", finish(i) and bps("report", "--id", here + "/fail", "--return-exit-codes") and re.search(r"FAILED +0 +" + i, out))
    open("mended", "w").close()
    check("restart", bps("restart", "--id", here + "/fail") and finish(run_id()) and bps("status", "--id", here + "/fail"))
    i = submit("slow"); running(i); check("summary while running", bps("report") and re.search(r"RUNNING +0 +" + i, out))
    check("report while running", bps("report", "--id", i) and re.search(r"RUNNING +0 +" + i, out))
    check("cancel", bps("cancel", "--id", i) and "Successfully canceled" in out and finish(i))
    check("report after cancel", bps("report", "--id", i) and re.search(r"DELETED +0 +" + i, out))
    sp.run(["condor_rm", i], capture_output=True)
main_checks(); sys.exit(bool(bad))
P
python t.py
