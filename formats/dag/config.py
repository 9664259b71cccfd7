"""DAGMan's knobs. Options win over the CONFIG file, which wins over _CONDOR_* variables."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from roost.formats.dag.errors import Report
from roost.formats.dag.model import Settings
from roost.formats.dag.options import Options
from roost.formats.dag.words import integer, natural, path_in, truth
from roost.formats.errors import FormatError
from roost.formats.submit import Context, Description
from roost.formats.submit.errors import Place
from roost.formats.submit.mirror import as_seen_from
from roost.formats.submit.unsupported import asks_for_nothing

_KNOBS: dict[str, tuple[str, Callable[[str], object]]] = {
    "DAGMAN_MAX_JOBS_SUBMITTED": ("max_jobs", natural),
    "DAGMAN_MAX_JOBS_IDLE": ("max_idle", natural),
    "DAGMAN_MAX_PRE_SCRIPTS": ("max_pre", natural),
    "DAGMAN_MAX_POST_SCRIPTS": ("max_post", natural),
    "DAGMAN_MAX_HOLD_SCRIPTS": ("max_hold", natural),
    "DAGMAN_DEFAULT_PRIORITY": ("priority", integer),
    "DAGMAN_ALWAYS_RUN_POST": ("always_run_post", truth),
    "DAGMAN_SUPPRESS_NOTIFICATION": ("suppress_notification", truth),
    "DAGMAN_SUPPRESS_JOB_LOGS": ("suppress_job_logs", truth),
    "DAGMAN_DEFAULT_APPEND_VARS": ("append_vars", truth),
    "DAGMAN_MUNGE_NODE_NAMES": ("munge_node_names", truth),
    "DAGMAN_AUTO_RESCUE": ("autorescue", truth),
    "DAGMAN_MAX_RESCUE_NUM": ("max_rescue_number", lambda text: min(natural(text), 999)),
    "DAGMAN_RESET_RETRIES_UPON_RESCUE": ("reset_retries", truth),
    "DAGMAN_DEFAULT_NODE_LOG": ("nodes_log", str),
    "DAGMAN_MANAGER_JOB_APPEND_GETENV": ("manager_getenv", str),
    "DAGMAN_NODE_JOB_FAILURE_TOLERANCE": ("tolerance", natural),
    "DAGMAN_REMOVE_JOB_LIST_ON_FAILURE": ("fails_fast", truth),
    "DAGMAN_MAX_JOB_HOLDS": ("max_job_holds", natural),
    "DAGMAN_PROHIBIT_MULTI_JOBS": ("one_job_per_node", truth),
    "DAGMAN_GENERATE_SUBDAG_SUBMITS": ("writes_subdag_submit_files", truth),
    "DAGMAN_INHERIT_ATTRS": ("inherited_attributes", str),
    "DAGMAN_INHERIT_ATTRS_PREFIX": ("inherited_prefix", str),
    "DAGMAN_RECORD_MACHINE_ATTRS": ("machine_attributes", str),
    "DAGMAN_INSERT_SUB_FILE": ("insert_sub_file", str),
}

# These tune polling and checks that Roost has no need of, so leaving them out surprises no one.
_NEEDLESS = {
    f"DAGMAN_{name}"
    for name in """
    USER_LOG_SCAN_INTERVAL MAX_SUBMITS_PER_INTERVAL AGGRESSIVE_SUBMIT USE_STRICT STARTUP_CYCLE_DETECT
    USE_JOIN_NODES USE_DIRECT_SUBMIT HOLD_CLAIM_TIME PENDING_REPORT_INTERVAL LOG_ON_NFS_IS_ERROR ALLOW_EVENTS
    ALLOW_ANY_NODE_NAME_CHARACTERS NODE_RECORD_INFO MAX_SUBMIT_ATTEMPTS VERBOSITY USE_OLD_FILE_PARSER
    ABORT_DUPLICATES USE_SHARED_PORT PRODUCE_JOB_CREDENTIALS DISABLE_PORT DISABLE_ADMIN_THROTTLE_LIMITING
    REMOVE_NODE_JOBS ABORT_ON_SCARY_SUBMIT RETRY_SUBMIT_FIRST DEBUG DEBUG_CACHE_ENABLE DEBUG_CACHE_SIZE
    CHECK_QUEUE_INTERVAL PRINT_JOB_TABLE_INTERVAL ON_EXIT_REMOVE WRITE_PARTIAL_RESCUE LOG COPY_TO_SPOOL
    """.split()  # noqa: SIM905
}

# These would change what runs. Any other only changes an order, a pace or a report, and gets a warning.
_REFUSED = {
    "DAGMAN_PUT_FAILED_JOBS_ON_HOLD": "Use on_exit_hold in the nodes' submit files",
    "DAGMAN_REMOVE_JOBS_AFTER_LIMIT_CHANGE": "Use roost dag rerun on the nodes that are to make room",
    "DAGMAN_CONDOR_SUBMIT_EXE": "Do that program's work in a PRE script",
}


def read_settings(options: Options, named: Mapping[str, Place], context: Context, report: Report) -> Settings:
    """`named` holds the files of the CONFIG lines."""
    knobs = [
        (Place("<environment>"), name, value)
        for name in (*_KNOBS, *_REFUSED)
        if (value := context.environ.get(f"_CONDOR_{name}"))
    ]
    if chosen := _config_file(options, named, context, report):
        try:
            knobs += _config_lines(chosen[0], context)
        except FormatError as fault:
            report.fault(chosen[1], str(fault))
    fields: dict[str, Any] = {"config_file": chosen[0] if chosen else None}
    for place, name, value in knobs:
        if name in _KNOBS and value:
            field, read = _KNOBS[name]
            try:
                fields[field] = read(value)
            except FormatError as fault:
                report.fault(place, f"{name}: {fault}")
        elif name in _REFUSED:
            if not asks_for_nothing(value) and os.path.basename(value) != "condor_submit":
                report.fault(place, f"{name} is a setting that Roost does not honour. {_REFUSED[name]}")
        elif name not in _KNOBS and name not in _NEEDLESS:
            report.warn(place, f"{name} is a setting that Roost does not honour")
    fields |= {
        field: value for field, _ in _KNOBS.values() if (value := getattr(options, field, None)) is not None
    }
    folder, name = os.path.split(os.path.join(context.cwd, options.dag_files[0]))
    log = fields.get("nodes_log", "@(DAG_DIR)/@(DAG_FILE).nodes.log")
    log = log.replace("@(DAG_DIR)", folder).replace("@(DAG_FILE)", name)
    fields["nodes_log"] = os.path.normpath(os.path.join(context.cwd, as_seen_from(context.cwd, log)))
    return Settings(**fields)


def _config_file(
    options: Options, named: Mapping[str, Place], context: Context, report: Report
) -> tuple[str, Place] | None:
    files = dict(named)
    if options.config:
        files = {path_in(context.cwd, options.config): Place("-Config")} | files
    if not files and (path := context.environ.get("_CONDOR_DAGMAN_CONFIG_FILE")):
        files = {path_in(context.cwd, path): Place("_CONDOR_DAGMAN_CONFIG_FILE")}
    first = next(iter(files.items()), None)
    for path, place in files.items():
        if first and path != first[0]:
            report.fault(place, f"a workflow has one CONFIG file, and this one has {first[0]} and {path}")
    return first


def _config_lines(path: str, context: Context) -> Iterator[tuple[Place, str, str]]:
    # A configuration file is in the macro language of submit files.
    config = Description.from_file(path)
    for name in config.values(context):
        if name.upper().startswith("DAGMAN_"):
            yield Place(path), name.upper(), config.expanded(name, context)
