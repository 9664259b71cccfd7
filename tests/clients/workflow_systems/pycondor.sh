#!/bin/bash
# Jobs and DAGs (sub-DAG, retry, failure), `pycondor monitor`, `pycondor submit`. pycondor has no cancel: condor_rm is used.
set -euo pipefail
cd "$(mktemp -d)"; echo "in $PWD"
cat > work.sh <<'S'
#!/bin/sh
echo "ran $*"
case $1 in fail) exit 3;; sleep) exec sleep 300;; esac
S
chmod +x work.sh
cat > t.py <<'P'
import getpass, glob, os, re, subprocess as sp, sys, time
from pycondor import Job, Dagman, utils
exe = os.path.abspath("work.sh"); d = dict(error="err", output="out", log="log", submit="sub"); bad = []
def check(name, ok, detail=""):
    print("ok  " if ok else "FAIL", name, detail, flush=True); ok or bad.append(name)
def wait(log): sp.run(["condor_wait", "-wait", "120", log], check=True); return open(log).read()
check("version", utils.get_condor_version() >= (23,))
j = Job("good", exe, arguments=["a", "b"], request_memory="100MB", request_disk="10MB", getenv=True, universe="vanilla", notification="never", **d)
j.build_submit(fancyname=False); check("job, two arguments", wait("log/good.log").count("return value 0") == 2)
j = Job("named", exe, **d); j.add_arg("x", name="x"); j.add_arg("y", name="y"); j.build_submit(fancyname=False)
Job("bad", exe, arguments="fail", **d).build_submit(fancyname=False); check("failing job", "return value 3" in wait("log/bad.log"))
Job("slow", exe, arguments="sleep", **d).build_submit(fancyname=False)
cluster = str(int(re.search(r"\((\d+)\.", open("log/slow.log").read())[1]))
check("get_queue", cluster.encode() in utils.get_queue(submitter=getpass.getuser()))
sp.run(["condor_rm", cluster], check=True); check("cancel", "aborted" in wait("log/slow.log"))
def dag(name, middle):
    g = Dagman(name, submit="sub"); a = Job(name + "A", exe, dag=g, **d); a.add_arg("one", name="one"); a.add_arg("two words", name="two")
    b = Job(name + "B", exe, arguments=middle, retry=1, dag=g, **d); b.add_parent(a)
    s = Dagman(name + "sub", submit="sub", dag=g); Job(name + "C", exe, arguments="c", dag=s, **d); s.add_parent(b)
    g.build_submit(fancyname=False, submit_options="-maxjobs 10"); return g.submit_file
good, failed = dag("dg", "b"), dag("df", "fail")
check("dag", "return value 0" in wait(good + ".dagman.log") and open("out/dgC.output").read() == "ran c\n")
check("failing dag", "return value 1" in wait(failed + ".dagman.log") and os.path.exists(failed + ".rescue001"))
for f, want in ((good, "4 done"), (failed, "1 failed")):
    r = sp.run(["timeout", "15", "pycondor", "monitor", "-t", "1", f], capture_output=True, text=True)
    check("monitor " + f, r.returncode == 0 and want in r.stdout, (r.stdout + r.stderr)[-200:])
slow = dag("ds", "sleep")
sp.run(["timeout", "120", "sh", "-c", "until grep -qs ^001 log/dsB.log; do sleep 0.2; done"], check=True)
sp.run(["condor_rm", str(int(re.search(r"\((\d+)\.", open(slow + ".dagman.log").read())[1]))], check=True)
check("cancel dag", "aborted" in wait(slow + ".dagman.log"))
sp.run(["pycondor", "submit", "--log", "cli", "--output", "cli", "work.sh", "hello"], check=True)
check("pycondor submit", "return value 0" in wait(glob.glob("cli/*.log")[0]))
sys.exit(bool(bad))
P
python t.py
