"""HTCondor's commands that Roost does not carry out. One that could change a result is refused."""

import re
from typing import NamedTuple

from roost.formats.submit.values import TRUTHS


class Unsupported(NamedTuple):
    attribute: str | None
    advice: str
    is_refused: bool = True


_NO_HOOKS = "Run those steps in a script around the program"
UNSUPPORTED = {
    "use_oauth_services": Unsupported(
        "UseOAuthServices", "It keeps no tokens, so list the token's file in transfer_input_files"
    ),
    "send_credential": Unsupported("SendCredential", "List the credential's file in transfer_input_files"),
    "docker_send_credentials": Unsupported(
        "DockerSendCredentials", "Log in to the registry on the machines, and remove this line"
    ),
    "container_service_names": Unsupported("ContainerServiceNames", "Use request_ports or host_ports"),
    "transfer_plugins": Unsupported(
        "TransferPlugins", "Name the plug-in in the machines' setting of that name"
    ),
    "checkpoint_destination": Unsupported(
        "CheckpointDestination", "Remove this line, and the pool stores the checkpoints"
    ),
    "encrypt_execute_directory": Unsupported(
        "EncryptExecuteDirectory",
        "Put the machines' scratch folders on an encrypted disk, and remove this line",
    ),
    "primary_unix_group": Unsupported("JobPrimaryUnixGroup", "Start the program through sg GROUP"),
    "log_xml": Unsupported("UserLogUseXML", "Read the log as text, or use roost log --json"),
    "on_evict_checks": Unsupported(None, "Use retry_request_memory or retry_request_disk"),
    "exit_requirements": Unsupported("ExitRequirements", "Use on_exit_remove or on_exit_hold"),
    "suspend_job_at_exec": Unsupported("SuspendJobAtExec", "To debug a job, use roost shell"),
    "tool_daemon_cmd": Unsupported("ToolDaemonCmd", _NO_HOOKS),
    "parallel_script_shadow": Unsupported("ParallelScriptShadow", _NO_HOOKS),
    "parallel_script_starter": Unsupported("ParallelScriptStarter", _NO_HOOKS),
    # These only add to a report, or set a pace.
    "manifest": Unsupported("ManifestDesired", "No manifest is written", False),
    "manifest_dir": Unsupported("ManifestDir", "No manifest is written", False),
    "starter_log": Unsupported("JobStarterLog", "roost log has each step of a run", False),
    "email_attributes": Unsupported("EmailAttributes", "The mail lacks them", False),
    "submit_event_notes_attrs": Unsupported("SubmitEventNotesAttrs", "The user log lacks them", False),
    "ulog_execute_attrs": Unsupported("UserLogExecuteEventAttrs", "The user log lacks them", False),
    "next_job_start_delay": Unsupported(
        "NextJobStartDelay",
        "Jobs start as soon as they can; max_idle and concurrency_limits slow them",
        False,
    ),
}

# What to do instead of a `+Name` on which HTCondor would act, by that name in lower case.
REFUSED_ATTRIBUTES = {
    **{
        each.attribute.lower(): each.advice
        for each in UNSUPPORTED.values()
        if each.attribute and each.is_refused
    },
    **dict.fromkeys(("precmd", "postcmd"), _NO_HOOKS),
    "successcheckpointexitbysignal": "Have the job exit with its checkpoint_exit_code",
}

# These belong to a universe or a command that is refused, and do nothing without it.
_WITHOUT_EFFECT = (
    r"(arc|azure|cloud_label|ec2|gce|tool_daemon|vm|xen)_.*"
    r"|.*_(container_port|oauth_permissions.*|oauth_resource.*)"
)


def asks_for_nothing(value: str) -> bool:
    return value in ("", "0") or TRUTHS.get(value.lower()) is False


def is_without_effect(name: str) -> bool:
    return re.fullmatch(_WITHOUT_EFFECT, name.lower()) is not None
