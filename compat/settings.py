"""HTCondor's settings that scripts look up, with the values that are true of Roost."""

import json
import os
from contextlib import suppress

from roost.protocol.home import Home

Setting = str | int | bool

# Clients pass on only the settings that they find here, so it also has those that a workflow warns of.
DAGMAN: dict[str, Setting] = {
    "DAGMAN_ABORT_DUPLICATES": True,
    "DAGMAN_ABORT_ON_SCARY_SUBMIT": True,
    "DAGMAN_AGGRESSIVE_SUBMIT": False,
    "DAGMAN_ALLOW_ANY_NODE_NAME_CHARACTERS": False,
    "DAGMAN_ALLOW_EVENTS": 114,
    "DAGMAN_ALWAYS_RUN_POST": False,
    "DAGMAN_AUTO_RESCUE": True,
    "DAGMAN_CONDOR_SUBMIT_EXE": "",
    "DAGMAN_DEFAULT_APPEND_VARS": False,
    "DAGMAN_DEFAULT_NODE_LOG": "@(DAG_DIR)/@(DAG_FILE).nodes.log",
    "DAGMAN_DEFAULT_PRIORITY": 0,
    "DAGMAN_GENERATE_SUBDAG_SUBMITS": True,
    "DAGMAN_HOLD_CLAIM_TIME": 0,
    "DAGMAN_INHERIT_ATTRS": "",
    "DAGMAN_INHERIT_ATTRS_PREFIX": "",
    "DAGMAN_INSERT_SUB_FILE": "",
    "DAGMAN_LOG_ON_NFS_IS_ERROR": False,
    "DAGMAN_MANAGER_JOB_APPEND_GETENV": "",
    "DAGMAN_MAX_HOLD_SCRIPTS": 20,
    "DAGMAN_MAX_JOBS_IDLE": 1000,
    "DAGMAN_MAX_JOBS_SUBMITTED": 0,
    "DAGMAN_MAX_JOB_HOLDS": 0,
    "DAGMAN_MAX_POST_SCRIPTS": 20,
    "DAGMAN_MAX_PRE_SCRIPTS": 20,
    "DAGMAN_MAX_RESCUE_NUM": 100,
    "DAGMAN_MAX_SUBMITS_PER_INTERVAL": 100,
    "DAGMAN_MAX_SUBMIT_ATTEMPTS": 1,
    "DAGMAN_MUNGE_NODE_NAMES": True,
    "DAGMAN_NODE_JOB_FAILURE_TOLERANCE": 0,
    "DAGMAN_PENDING_REPORT_INTERVAL": 600,
    "DAGMAN_PROHIBIT_MULTI_JOBS": False,
    "DAGMAN_PUT_FAILED_JOBS_ON_HOLD": False,
    "DAGMAN_RECORD_MACHINE_ATTRS": "",
    "DAGMAN_REMOVE_JOBS_AFTER_LIMIT_CHANGE": False,
    "DAGMAN_REMOVE_JOB_LIST_ON_FAILURE": True,
    "DAGMAN_REMOVE_NODE_JOBS": True,
    "DAGMAN_RESET_RETRIES_UPON_RESCUE": True,
    "DAGMAN_RETRY_NODE_FIRST": False,
    "DAGMAN_RETRY_SUBMIT_FIRST": True,
    "DAGMAN_STARTUP_CYCLE_DETECT": True,
    "DAGMAN_SUBMIT_DELAY": 0,
    "DAGMAN_SUBMIT_DEPTH_FIRST": False,
    "DAGMAN_SUPPRESS_JOB_LOGS": False,
    "DAGMAN_SUPPRESS_NOTIFICATION": False,
    "DAGMAN_USER_LOG_SCAN_INTERVAL": 5,
    "DAGMAN_USE_DIRECT_SUBMIT": True,
    "DAGMAN_USE_JOIN_NODES": True,
    "DAGMAN_USE_STRICT": 1,
    "DAGMAN_VERBOSITY": 3,
    "DAGMAN_WRITE_PARTIAL_RESCUE": True,
}
_HOSTS = ("FULL_HOSTNAME", "CONDOR_HOST", "COLLECTOR_HOST", "UID_DOMAIN", "FILESYSTEM_DOMAIN")
_PROGRAM_FOLDERS = ("BIN", "SBIN", "LIBEXEC")
_NO_LIMIT = 2**31 - 1


def history_file(home: Home) -> str:
    """No such file exists. `condor_history -file` takes its name for the pool's history."""
    return os.path.join(home.folder, "history")


def defaults(home: Home, version: str) -> dict[str, Setting]:
    from roost.formats.submit.limits import MAX_JOBS

    system = os.uname()
    cpus = len(os.sched_getaffinity(0))
    memory_mb = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
    in_use = {}
    with suppress(OSError, ValueError):
        in_use = json.loads(home.settings_in_use_file.read_bytes())
    requests = in_use.get("scheduler", {})
    return {
        **dict.fromkeys(_HOSTS, system.nodename),
        "HOSTNAME": system.nodename.partition(".")[0],
        "ARCH": "X86_64" if system.machine == "x86_64" else system.machine,
        "OPSYS": "LINUX",
        "CONDOR_VERSION": version,
        **dict.fromkeys(("LOCAL_DIR", "RELEASE_DIR", "ETC"), home.folder),
        **dict.fromkeys(_PROGRAM_FOLDERS, os.path.join(home.folder, "bin")),
        **dict.fromkeys(("RUN", "LOCK"), str(home.run)),
        "LOG": str(home.logs),
        "EXECUTE": str(home.worker),
        "SPOOL": os.path.join(home.folder, "spool"),
        "HISTORY": history_file(home),
        **dict.fromkeys(("DETECTED_CPUS", "DETECTED_CORES"), cpus),
        "DETECTED_MEMORY": memory_mb,
        "NUM_CPUS": in_use.get("cpus", cpus),
        "MEMORY": in_use.get("memory", memory_mb),
        "JOB_DEFAULT_REQUESTCPUS": requests.get("request_cpus", 1),
        "JOB_DEFAULT_REQUESTMEMORY": requests.get("request_memory", 128),
        "JOB_DEFAULT_REQUESTDISK": requests.get("request_disk", 1) * 1024,
        "PERIODIC_EXPR_INTERVAL": 1,
        "MAX_JOBS_PER_SUBMISSION": MAX_JOBS,
        **dict.fromkeys(("MAX_JOBS_PER_OWNER", "MAX_JOBS_SUBMITTED", "MAX_JOBS_RUNNING"), _NO_LIMIT),
        "CONDOR_Q_DASH_BATCH_IS_DEFAULT": True,
        "CONDOR_Q_ONLY_MY_JOBS": True,
        **DAGMAN,
    }
