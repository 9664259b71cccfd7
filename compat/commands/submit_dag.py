"""`condor_submit_dag`. Its options are in `formats/dag`, as the manager job and the bindings share them."""

import os

from roost.client.pool import Client
from roost.compat.commands.terminal import confirm, say, warn
from roost.compat.hosts import is_this_host
from roost.formats import dag
from roost.protocol.home import Home

_HELP = """\
Usage: condor_submit_dag [options] DAG_FILE...
  -force                    start afresh, setting earlier rescue files aside
  -no_submit                only write DAG_FILE.condor.sub, for condor_submit
  -update_submit            write that file again, though it exists
  -maxjobs COUNT            at most this many nodes in the queue
  -maxidle COUNT            submit no node while this many jobs are idle or held
  -maxpre COUNT             at most this many PRE scripts at once; -maxpost and -maxhold likewise
  -stopat GOAL              succeed once this many nodes have, as 750 or 75%
  -priority NUMBER          add this to each node's priority
  -batch-name NAME          the batch name of the workflow and its jobs
  -usedagdir                run each DAG file in its own folder
  -autorescue 0|1           whether to go on from the latest rescue file (1)
  -dorescuefrom NUMBER      go on from this rescue file
  -load_save FILE           go on from this save point
  -AlwaysRunPost            run a POST script even after a failed PRE script; -DontAlwaysRunPost
  -config FILE              DAGMAN_* settings
  -import_env               pass the whole environment on to scripts and to getenv
  -include_env NAMES        pass these variables on, with commas between
  -insert_env NAME=VALUE    set variables, with semicolons between
  -append LINE              add this line to the manager job's submit file
  -insert_sub_file FILE     add this file's lines to it
  -notification WHEN        when to tell of the workflow's end
  -suppress_notification    tell of no node's end; -dont_suppress_notification
  -outfile_dir FOLDER       where DAG_FILE.dagman.out goes
  -remote NAME              the pool that you have logged in to
  -help, -version
Not honoured: -DoRecovery -DumpRescue -schedd-address-file -schedd-daemon-ad-file -valgrind"""
_FILES = {
    "File for submitting this DAG to HTCondor": ".condor.sub",
    "Log of DAGMan debugging messages": ".dagman.out",
    "Log of HTCondor library output": ".lib.out",
    "Log of HTCondor library error messages": ".lib.err",
    "Log of the life of condor_dagman itself": ".dagman.log",
}
_RULE = "-" * 71


def condor_submit_dag(arguments: list[str]) -> int:
    flags = {word.lstrip("-").lower() for word in arguments if word.startswith("-")}
    if flags & {"h", "help"}:
        say(_HELP)
        return 0
    if "version" in flags:
        from roost.compat.commands.about import condor_version

        return condor_version([])
    options, cwd = dag.Options.from_arguments(_without_remote(arguments)), os.getcwd()
    with Client() as client:
        if not options.no_submit or Home().has_pool():
            dag.refuse_if_running(options, cwd, client.ads(owner=client.user, constraint=dag.LIVE_MANAGERS))
        prepared = dag.prepare(options, cwd, os.environ)
        warn(*prepared.warnings)
        if not options.no_submit:
            submitted = client.submit(prepared.submit_file)
            confirm(
                "Submitting job(s).", f"{submitted.count} job(s) submitted to cluster {submitted.cluster}."
            )
            warn(*submitted.warnings)
    lines = [f"Running rescue DAG {prepared.rescue_number}"] if prepared.rescue_number else []
    lines += [_RULE, *(f"{label:<51}: {options.file(suffix)}" for label, suffix in _FILES.items()), ""]
    if options.no_submit:
        lines += [
            "-no_submit given, not submitting DAG to HTCondor. You can do this with:",
            f'"condor_submit {prepared.submit_file}"',
        ]
    confirm("", *lines, _RULE)
    return 0


def _without_remote(arguments: list[str]) -> list[str]:
    """Files are sent whenever the pool does not see them, so the option only has to name this pool."""
    for index, word in enumerate(arguments[:-1]):
        if word.lower() in ("-r", "-remote") and is_this_host(arguments[index + 1]):
            return [*arguments[:index], *arguments[index + 2 :]]
    return arguments
