"""The commands of a submit file: the attribute each sets, and how its text is read.

A command can also be written as its attribute's name. An attribute that starts in lower case is a setting:
translation turns it into real attributes, and it never reaches the job ad itself.
"""

from collections.abc import Callable
from typing import NamedTuple

from roost.formats.classad import Stored
from roost.formats.submit.quoting import any_arguments, environment_attribute
from roost.formats.submit.unsupported import UNSUPPORTED
from roost.formats.submit.values import (
    account_name,
    amount,
    boolean,
    concurrency_limits,
    count,
    cron_field,
    cuda_version,
    duration,
    expression,
    files,
    growing_sizes,
    integer,
    mount_points,
    one_of,
    port_list,
    quantity,
    remap_list,
    signal_name,
    unquoted,
)

VANILLA, SCHEDULER, GRID, JAVA, PARALLEL, LOCAL = 5, 7, 9, 10, 11, 12


class Command(NamedTuple):
    attribute: str | None
    read: Callable[[str], Stored] = str
    aliases: tuple[str, ...] = ()


_SHOULD = {"YES": "YES", "NO": "NO", "IF_NEEDED": "IF_NEEDED", "TRUE": "YES", "FALSE": "NO"}
_WHEN = ("ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS", "NEVER")
_PULLS = ("always", "missing", "never")
_MATCHED = {
    **dict.fromkeys(("yes", "true"), "any"),
    **dict.fromkeys(("never", "no", "false"), "files"),
    "only": "dirs",
}
_NOTIFICATIONS = {"Never": 0, "Always": 1, "Complete": 2, "Error": 3, "Start": 4}

HONOURED = {
    "universe": Command("universe", str.lower, ("JobUniverse",)),
    "executable": Command("Cmd"),
    "shell": Command("shell"),
    "arguments": Command("arguments", aliases=("Args", "arguments2")),
    "environment": Command("Environment", environment_attribute, ("env", "environment2")),
    "getenv": Command("getenv", aliases=("get_env",)),
    "initialdir": Command("Iwd", aliases=("initial_dir", "job_iwd")),
    "input": Command("In", aliases=("stdin",)),
    "output": Command("Out", aliases=("stdout",)),
    "error": Command("Err", aliases=("stderr",)),
    "log": Command("UserLog"),
    "stream_output": Command("StreamOut", boolean),
    "stream_error": Command("StreamErr", boolean),
    "hold": Command("hold", boolean),
    "priority": Command("JobPrio", integer, ("prio",)),
    "batch_name": Command("JobBatchName", unquoted),
    "batch_id": Command("JobBatchId", unquoted),
    "description": Command("JobDescription"),
    "project_name": Command("ProjectName", unquoted),
    "notification": Command("JobNotification", one_of(_NOTIFICATIONS)),
    "notify_user": Command("NotifyUser"),
    "notify_scope": Command("NotifyScope", one_of({"job": "job", "cluster": "cluster"})),
    "submit_event_notes": Command("SubmitEventNotes"),
    "submit_event_user_notes": Command("SubmitEventUserNotes"),
    "dagman_job_id": Command("DAGManJobId", count),
    "max_materialize": Command("JobMaterializeLimit", integer),
    "max_idle": Command("JobMaterializeMaxIdle", integer, ("materialize_max_idle",)),
    "skip_filechecks": Command("skip_filechecks", boolean),
    "requirements": Command("Requirements", expression),
    "rank": Command("Rank", expression, ("preferences",)),
    "request_cpus": Command("RequestCpus", amount),
    "request_memory": Command("RequestMemory", quantity(2**20)),
    "request_disk": Command("RequestDisk", quantity(2**10)),
    "request_gpus": Command("RequestGPUs", amount),
    "require_gpus": Command("RequireGPUs", expression),
    "gpus_minimum_capability": Command("GPUsMinCapability", amount),
    "gpus_maximum_capability": Command("GPUsMaxCapability", amount),
    "gpus_minimum_memory": Command("GPUsMinMemory", quantity(2**20)),
    "gpus_minimum_runtime": Command("GPUsMinRuntime", cuda_version),
    "cuda_version": Command("CUDAVersion", cuda_version),
    "request_ports": Command("RequestPorts", amount),
    "host_ports": Command("HostPorts", port_list),
    "concurrency_limits": Command("ConcurrencyLimits", concurrency_limits),
    "concurrency_limits_expr": Command("concurrency_limits_expr", expression),
    "accounting_group": Command("AcctGroup", account_name),
    "accounting_group_user": Command("AcctGroupUser", account_name),
    "nice_user": Command("NiceUser", boolean),
    "urgent": Command("Urgent", boolean),
    "retry_request_memory": Command("retry_request_memory", growing_sizes(2**20)),
    "retry_request_disk": Command("retry_request_disk", growing_sizes(2**10)),
    "retry_request_memory_increase": Command("retry_request_memory_increase", quantity(2**20)),
    "retry_request_memory_max": Command("retry_request_memory_max", quantity(2**20)),
    "max_cpu_time": Command("MaxCpuTime", duration),
    "max_wall_time": Command("MaxWallTime", duration),
    "max_stall_time": Command("MaxStallTime", duration),
    "minimum_runtime": Command("MinRuntime", duration),
    "machine_count": Command("machine_count", count, ("node_count", "NodeCount")),
    "container_image": Command("ContainerImage", unquoted),
    "container_target_dir": Command("ContainerTargetDir", unquoted),
    "transfer_container": Command("TransferContainer", boolean),
    "docker_image": Command("DockerImage", unquoted),
    "docker_network_type": Command("DockerNetworkType", unquoted),
    "docker_pull_policy": Command("DockerPullPolicy", one_of({name: name for name in _PULLS})),
    "docker_override_entrypoint": Command("DockerOverrideEntrypoint", boolean),
    "should_transfer_files": Command("ShouldTransferFiles", one_of(_SHOULD)),
    "when_to_transfer_output": Command("WhenToTransferOutput", one_of({name: name for name in _WHEN})),
    "transfer_executable": Command("TransferExecutable", boolean),
    "transfer_input_files": Command("TransferInput", files, ("TransferInputFiles",)),
    "transfer_output_files": Command("TransferOutput", files, ("TransferOutputFiles",)),
    "transfer_output_remaps": Command("TransferOutputRemaps", remap_list),
    "preserve_relative_paths": Command("PreserveRelativePaths", boolean),
    "transfer_checkpoint_files": Command("TransferCheckpoint", unquoted),
    "erase_output_and_error_on_restart": Command("EraseOutputAndErrorOnRestart", boolean),
    "checkpoint_exit_code": Command("SuccessCheckpointExitCode", integer),
    "checkpoint_signal": Command("CheckpointSig", signal_name),
    "checkpoint_interval": Command("CheckpointInterval", duration),
    "start_from_checkpoint": Command("StartFromCheckpoint", unquoted),
    "kill_sig": Command("KillSig", signal_name),
    "remove_kill_sig": Command("RemoveKillSig", signal_name),
    "hold_kill_sig": Command("HoldKillSig", signal_name),
    "job_max_vacate_time": Command("JobMaxVacateTime", amount),
    "leave_in_queue": Command("LeaveJobInQueue", expression),
    "max_retries": Command("JobMaxRetries", count),
    "retry_until": Command("retry_until", expression),
    "success_exit_code": Command("JobSuccessExitCode", integer),
    "on_exit_remove": Command("OnExitRemove", expression),
    "on_exit_hold": Command("OnExitHold", expression),
    "on_exit_hold_reason": Command("OnExitHoldReason", expression),
    "on_exit_hold_subcode": Command("OnExitHoldSubCode", expression),
    "periodic_hold": Command("PeriodicHold", expression),
    "periodic_hold_reason": Command("PeriodicHoldReason", expression),
    "periodic_hold_subcode": Command("PeriodicHoldSubCode", expression),
    "periodic_release": Command("PeriodicRelease", expression),
    "periodic_remove": Command("PeriodicRemove", expression),
    "periodic_vacate": Command("PeriodicVacate", expression),
    "allowed_job_duration": Command("AllowedJobDuration", duration),
    "allowed_execute_duration": Command("AllowedExecuteDuration", duration),
    "deferral_time": Command("DeferralTime", amount),
    "deferral_window": Command("DeferralWindow", amount, ("cron_window", "CronWindow")),
    "deferral_prep_time": Command("DeferralPrepTime", amount, ("cron_prep_time", "CronPrepTime")),
    "cron_minute": Command("CronMinute", cron_field("CronMinute")),
    "cron_hour": Command("CronHour", cron_field("CronHour")),
    "cron_day_of_month": Command("CronDayOfMonth", cron_field("CronDayOfMonth")),
    "cron_month": Command("CronMonth", cron_field("CronMonth")),
    "cron_day_of_week": Command("CronDayOfWeek", cron_field("CronDayOfWeek")),
    "jar_files": Command("JarFiles"),
    "java_vm_args": Command(
        "JavaVMArguments", any_arguments, ("JavaVMArgs", "java_vm_arguments", "java_vm_arguments2")
    ),
    "noop_job": Command("IsNoopJob", expression),
    "noop_job_exit_code": Command("NoopJobExitCode", expression),
    "noop_job_exit_signal": Command("NoopJobExitSignal", expression),
    "skip_if_dataflow": Command("SkipIfDataflow", boolean),
    "copy_to_spool": Command("CopyToSpool", boolean),
    "spool_files": Command("SpoolFiles", boolean),
    "aws_region": Command("AWSRegion"),
    "aws_access_key_id_file": Command("EC2AccessKeyId", aliases=("s3_access_key_id_file",)),
    "aws_secret_access_key_file": Command("EC2SecretAccessKey", aliases=("s3_secret_access_key_file",)),
    "output_destination": Command("OutputDestination", unquoted),
    "output_directory": Command("OutputDirectory", unquoted),
    "max_transfer_input_mb": Command("MaxTransferInputMB", expression),
    "max_transfer_output_mb": Command("MaxTransferOutputMB", expression),
    "public_input_files": Command("PublicInputFiles", files),
    "transfer_common_input": Command("CommonInputFiles", files),
    "stream_input": Command("StreamIn", boolean),
    "transfer_input": Command("TransferIn", boolean),
    "transfer_output": Command("TransferOut", boolean),
    "transfer_error": Command("TransferErr", boolean),
    "x509userproxy": Command("X509UserProxy", unquoted),
    "use_x509userproxy": Command("use_x509userproxy", boolean),
    "remote_initialdir": Command("RemoteIwd"),
    "mount_under_scratch": Command("MountUnderScratch", mount_points),
    "dagman_log": Command("DAGManNodesLog"),
    "want_graceful_removal": Command("WantGracefulRemoval", expression),
    "kill_sig_timeout": Command("KillSigTimeout", count),
    "coresize": Command("CoreSize", integer, ("core_size",)),
    "stack_size": Command("StackSize", expression),
    "image_size": Command("ImageSize", quantity(2**10)),
    "disk_usage": Command("DiskUsage", quantity(2**10)),
    "want_flocking": Command("WantFlocking", expression),
    "flock_environment": Command("FlockEnvironment", boolean),
    "grid_resource": Command("GridResource"),
    "batch_queue": Command("BatchQueue", unquoted),
    "batch_project": Command("BatchProject", unquoted),
    "batch_runtime": Command("BatchRuntime", duration),
    "batch_extra_submit_args": Command("BatchExtraSubmitArgs"),
    "want_io_proxy": Command("WantIOProxy", boolean),
    "job_ad_information_attrs": Command("JobAdInformationAttrs"),
    "job_machine_attrs": Command("JobMachineAttrs"),
    "job_machine_attrs_history_length": Command("JobMachineAttrsHistoryLength", count),
    "match_list_length": Command("LastMatchListLength", count),
    "submit_warn_empty_matches": Command("warn_empty_matches", boolean, ("SubmitWarnEmptyMatches",)),
    "submit_fail_empty_matches": Command("fail_empty_matches", boolean, ("SubmitFailEmptyMatches",)),
    "submit_allow_duplicate_matches": Command(
        "allow_duplicate_matches", boolean, ("SubmitAllowDuplicateMatches",)
    ),
    "submit_match_directories": Command("match_kind", one_of(_MATCHED), ("SubmitMatchDirectories",)),
}

# These ask for what Roost does anyway, or tune a part of HTCondor that it has no need of.
WITHOUT_EFFECT = {
    "job_lease_duration": Command("JobLeaseDuration", amount),
    "container_is_common": Command("ContainerIsCommon", boolean),
    "scitokens_file": Command("ScitokensFile"),
    "run_as_owner": Command("RunAsOwner", boolean),
    "load_profile": Command("LoadProfile", boolean),
    "starter_debug": Command("JobStarterDebug", unquoted),
    "encrypt_input_files": Command("EncryptInputFiles"),
    "encrypt_output_files": Command("EncryptOutputFiles"),
    "dont_encrypt_input_files": Command("DontEncryptInputFiles"),
    "dont_encrypt_output_files": Command("DontEncryptOutputFiles"),
    "want_job_networking": Command("WantJobNetworking", boolean),
    "max_job_retirement_time": Command("MaxJobRetirementTime", expression),
    "keep_claim_idle": Command("KeepClaimIdle", expression),
    "jobset": Command("JobSetName", unquoted),
    **dict.fromkeys(
        """
        memory_usage use_scitokens use_scitoken delegate_job_gsi_credentials_lifetime
        gs_access_key_id_file gs_secret_access_key_file rendezvousdir
        interactive_executable interactive_args file_remaps fetch_files
        compress_files append_files local_files buffer_files buffer_size buffer_block_size
        submit_warn_duplicate_matches allow_arguments_v1 allow_environment_v1 wantnametag
        """.split(),  # noqa: SIM905
        Command(None),
    ),
}

COMMANDS = HONOURED | WITHOUT_EFFECT | {name: Command(each.attribute) for name, each in UNSUPPORTED.items()}

# These are too likely as a user's own macros, and HTCondor does not read them as commands either.
_NOT_ALIASES = {
    *("in", "out", "err", "transferinput", "transferoutput"),
    *("warn_empty_matches", "fail_empty_matches", "allow_duplicate_matches", "match_kind"),
}


def _spellings() -> dict[str, str]:
    others = {
        spelling.lower(): name
        for name, command in reversed(COMMANDS.items())
        for spelling in (command.attribute, *command.aliases)
        if spelling and spelling.lower() not in _NOT_ALIASES
    }
    return others | {name: name for name in COMMANDS}


SPELLINGS = _spellings()  # From each way to write a command, in lower case, to its usual name.

# The commands that take a size, a time or a count: by each spelling, their attribute and its reader.
AMOUNTS = {
    spelling: (command.attribute, command.read)
    for name in (
        *("request_cpus", "request_gpus", "request_memory", "request_disk", "gpus_minimum_memory"),
        *("max_cpu_time", "max_wall_time", "max_stall_time", "minimum_runtime", "checkpoint_interval"),
        *("allowed_job_duration", "allowed_execute_duration", "batch_runtime"),
        *("max_transfer_input_mb", "max_transfer_output_mb"),
    )
    if (command := COMMANDS[name]).attribute
    for spelling in (name, command.attribute.lower())
}
