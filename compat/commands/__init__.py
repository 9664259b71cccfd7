"""HTCondor's commands, over the client. See docs/htcondor.md."""

# The module that holds each command's `run`. Only that one is imported.
COMMANDS = {
    "condor_config_val": "about",
    "condor_continue": "actions",
    "condor_history": "history",
    "condor_hold": "actions",
    "condor_prio": "edits",
    "condor_q": "queue",
    "condor_qedit": "edits",
    "condor_release": "actions",
    "condor_reschedule": "about",
    "condor_rm": "actions",
    "condor_ssh_to_job": "ssh_to_job",
    "condor_status": "status",
    "condor_submit": "submit",
    "condor_submit_dag": "submit_dag",
    "condor_suspend": "actions",
    "condor_tail": "tail",
    "condor_transfer_data": "transfer_data",
    "condor_userprio": "userprio",
    "condor_vacate_job": "actions",
    "condor_version": "about",
    "condor_wait": "wait",
}
