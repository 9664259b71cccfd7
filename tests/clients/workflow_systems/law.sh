#!/bin/bash
# A whole HTCondorWorkflow: success, one failing branch, --cancel-jobs.
# Ungrouped submission needs law_job.sh rendered on the submit side, which law 0.1.21 leaves to the task.
set -uo pipefail
cd "$(mktemp -d)"; echo "in $PWD"
export LAW_HOME=$PWD/.law LAW_CONFIG_FILE=$PWD/law.cfg WORK=$PWD PYTHONPATH=$PWD:${PYTHONPATH:-}
cat > tasks.py <<'P'
import os, time, law, luigi
law.contrib.load("htcondor")
class Work(law.htcondor.HTCondorWorkflow, law.LocalWorkflow):
    mode = luigi.Parameter(); tag = luigi.Parameter()
    def create_branch_map(self): return {0: "a", 1: "b"}
    def folder(self): return os.path.join(os.environ["WORK"], self.mode + self.tag)
    def output(self): return law.LocalFileTarget(f"{self.folder()}/{self.branch}.txt")
    def htcondor_output_directory(self): return law.LocalDirectoryTarget(self.folder())
    def htcondor_job_file(self):
        if self.tag == "True": return super().htcondor_job_file()
        return law.JobInputFile(law.util.law_src_path("job", "law_job.sh"), copy=True, render_local=True)
    def htcondor_job_config(self, config, job_num, branches):
        config.getenv = True; config.custom_content.append(("getenv", "true")); config.custom_content.append(("request_memory", "300"))
        return config
    def run(self):
        if self.mode == "fail" and self.branch == 1: raise RuntimeError("on purpose")
        if self.mode == "slow": time.sleep(300)
        self.output().dump(self.branch_data, formatter="text")
P
rc=0; check() { if eval "$2"; then echo "ok   $1"; else echo "FAIL $1"; rc=1; fi; }
for g in True False; do
printf '[modules]\ntasks\n[job]\njob_file_dir: %s/jobs\njob_file_dir_cleanup: False\nhtcondor_job_grouping_submit: %s\n[luigi_core]\nlocal_scheduler: True\nno_lock: True\n[luigi_worker]\nkeep_alive: False\n' "$PWD" $g > law.cfg
run() { m=$1; shift; timeout 200 law run tasks.Work --mode $m --tag $g --workflow htcondor --poll-interval 2s --retries 0 --transfer-logs "$@" >> $m$g.log 2>&1; }
check "success (grouping $g)" 'run good && [ "$(cat good$g/1.txt)" = b ] && ls good$g/stdall*'
check "failure (grouping $g)" '! run fail && grep -q "failed: 1" fail$g.log && grep -q "on purpose" fail$g/stdall*'
mine() { condor_q -constraint "JobStatus <= 2 && regexp(\"$PWD\", Cmd)" -af ClusterId | wc -l; }
check "cancel (grouping $g)" 'run slow --no-poll; [ $(mine) = 2 ] && { run slow --cancel-jobs; [ $(mine) = 0 ]; }'
done
exit $rc
