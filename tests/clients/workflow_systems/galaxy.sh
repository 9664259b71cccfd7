#!/bin/bash
# Galaxy's CondorJobRunner (commands) and HTCondorJobRunner (htcondor2): their own queue_job, check_watched_items and stop_job,
# with a mock app and job wrapper in place of a Galaxy server.
set -euo pipefail
cd "$(mktemp -d)"; echo "in $PWD"
cat > t.py <<'P'
import os, queue, sys, threading, time
from unittest.mock import MagicMock
import htcondor2
from galaxy.jobs.runners.condor import CondorJobRunner
from galaxy.jobs.runners.htcondor import HTCondorJobRunner
bad = []
def runner(cls):
    r = cls.__new__(cls); r.app = MagicMock(); r.watched = []; r.monitor_queue = queue.Queue(); r.work_queue = queue.Queue()
    r.runner_params = MagicMock(htcondor_collector=None, htcondor_schedd=None, htcondor_config=None)
    r.htcondor = htcondor2; r._client_cache = {}; r._client_lock = threading.Lock()
    r.prepare_job = lambda *a, **k: True
    r.get_job_file = lambda w, exit_code_path, **k: f"#!/bin/sh\n{w.command}\necho $? > {exit_code_path}\n"
    def write(path, text, job_io): open(path, "w").write(text); os.chmod(path, 0o755)
    r.write_executable_script = write
    return r
def case(cls, name, command, want, cancel=False, **params):
    r = runner(cls); w = MagicMock(command=command, cleanup_job="never", user=None)
    w.working_directory = os.path.abspath(f"{cls.__name__}-{name}"); os.makedirs(w.working_directory + "/outputs")
    w.get_id_tag.return_value = "1"; w.tool.old_id = "t"; w.job_destination.params = dict(request_memory="200", request_cpus="1", **params)
    r.queue_job(w); assert not w.fail.called, w.fail.call_args
    s = r.monitor_queue.get_nowait(); r.watched.append(s); w.get_job.return_value = MagicMock(job_runner_external_id=s.job_id, container=None)
    end = time.time() + 90
    while r.work_queue.empty() and time.time() < end:
        r.check_watched_items(); time.sleep(0.3)
        if cancel and s.running: r.stop_job(w); cancel = False
    got = "timeout" if r.work_queue.empty() else r.work_queue.get()[0].__name__
    if got == "finish_job": got += " " + open(s.exit_code_file).read().strip()
    if got == "timeout": r.stop_job(w)
    print("ok  " if got == want else "FAIL", cls.__name__, name, got, getattr(s, "fail_message", ""), flush=True); got == want or bad.append(name)
for cls in CondorJobRunner, HTCondorJobRunner:
    case(cls, "success", "echo hello", "finish_job 0"); case(cls, "failure", "(exit 3)", "finish_job 3"); case(cls, "cancel", "sleep 300", "fail_job", cancel=True)
import galaxy.jobs.runners.htcondor as h; h.HTCONDOR_HELPER_TIMEOUT = 400  # its imports alone pass 30 s on a busy machine
case(HTCondorJobRunner, "helper-process", "true", "finish_job 0", htcondor_config="/dev/null")
case(HTCondorJobRunner, "walltime-accepted", "true", "finish_job 0", request_walltime="1:00:00")
sys.exit(bool(bad))
P
python t.py
