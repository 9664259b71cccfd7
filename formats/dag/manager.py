"""The manager job's submit file, for a workflow or for a subdag node of one."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from roost.formats.dag.directives import Directives, environment_entries
from roost.formats.dag.errors import DagError
from roost.formats.dag.loading import load_with_directives, trial_context
from roost.formats.dag.model import Dag, Node
from roost.formats.dag.options import Options
from roost.formats.dag.rescue import set_rescue_files_aside
from roost.formats.dag.submitting import NodeFacts, describe
from roost.formats.dag.words import path_in
from roost.formats.dag.writing import write_file
from roost.formats.errors import FormatError
from roost.formats.submit import Context, Description, argv, quote_arguments
from roost.formats.submit.errors import Place
from roost.formats.submit.quoting import literal
from roost.formats.submit.syntax import COMMENT
from roost.formats.text import read_text

_GETENV = (
    "CONDOR_CONFIG,_CONDOR_*,ROOST_*,PATH,PYTHONPATH,PERL*,PEGASUS_*,TZ,HOME,USER,LANG,LC_ALL,"
    "BEARER_TOKEN,BEARER_TOKEN_FILE,XDG_RUNTIME_DIR"
)
_OF_ONE_RUN = (".condor.sub", ".lib.out", ".lib.err", ".dagman.log")
_KEPT_BY_UPDATE = ("max_jobs", "max_idle", "max_pre", "max_post")


@dataclass(frozen=True)
class Prepared:
    submit_file: str  # Relative to the folder of the submission, if the DAG file's name is.
    text: str
    warnings: list[str]
    rescue_number: int = 0  # Of the rescue file that the run will start from.


def prepare(
    options: Options, cwd: str, environ: Mapping[str, str], *, check_submit_files: bool = True
) -> Prepared:
    """Check a workflow and write its manager's submit file. If it has faults, no file is touched."""
    as_run = replace(options, autorescue=False) if options.force else options
    dag, directives = load_with_directives(as_run, cwd, environ, check_submit_files=check_submit_files)
    _refuse_to_overwrite(options, cwd, dag)
    context = trial_context(cwd, environ)
    if options.update_submit and not options.force:
        options = _with_earlier_throttles(options, context)
    submit_file = options.file(".condor.sub")
    try:
        text = _text(options, cwd, dag, directives)
        Description.from_text(text, name=submit_file).check(context)
    except FormatError as fault:
        raise DagError(str(fault)) from None
    try:
        _clear_earlier_run(options, cwd)
        write_file(os.path.join(cwd, submit_file), text)
    except OSError as fault:
        cause = f"cannot write the workflow's files beside the DAG: {fault.strerror or fault}"
        raise DagError(Place(submit_file).say(cause)) from None
    return Prepared(submit_file, text, dag.warnings, dag.rescue_number)


def subdag_options(node: Node, facts: NodeFacts) -> Options:
    """The options of the workflow that a subdag node stands for, to be used in the node's directory."""
    outer = facts.options
    return Options(
        dag_files=[node.submit_file],
        priority=node.priority or None,
        use_dag_dir=outer.use_dag_dir,
        batch_name=facts.batch_name or outer.batch_name,
        autorescue=outer.autorescue,
        force=outer.force and facts.retry == 0,  # A retry goes on from the rescue file.
        notification=outer.notification,
        suppress_notification=outer.suppress_notification,
        import_env=outer.import_env,
        include_env=outer.include_env,
        insert_env=outer.insert_env,
        outfile_dir=outer.outfile_dir,
        update_submit=True,
    )


def node_description(node: Node, facts: NodeFacts) -> Description:
    """Reads the node's submit file now. For a subdag node, prepares its workflow and describes the manager.

    Expand the description in the node's directory.
    """
    if node.kind != "subdag":
        return describe(node, facts, node.submit_file)
    if not facts.settings.writes_subdag_submit_files:
        return describe(node, facts, f"{node.submit_file}.condor.sub")
    prepared = prepare(subdag_options(node, facts), node.directory, facts.environ, check_submit_files=False)
    return describe(node, facts, prepared.submit_file)


def _refuse_to_overwrite(options: Options, cwd: str, dag: Dag) -> None:
    if (
        options.force
        or options.update_submit
        or dag.rescue_number
        or options.load_save
        or options.rescue_file
    ):
        return
    names = [name for name in map(options.file, _OF_ONE_RUN) if os.path.exists(os.path.join(cwd, name))]
    if names:
        raise DagError(
            *(Place(name).say("already exists") for name in names),
            "this DAG has been submitted before. Use -force to run it again from the start",
        )


def _clear_earlier_run(options: Options, cwd: str) -> None:
    for suffix in (".halt", *_OF_ONE_RUN, ".nodes.log") if options.force else (".halt",):
        with suppress(FileNotFoundError):
            os.remove(os.path.join(cwd, options.file(suffix)))
    if options.force or options.rescue_from:
        set_rescue_files_aside(options, cwd, above=options.rescue_from)


def _with_earlier_throttles(options: Options, context: Context) -> Options:
    try:
        description = Description.from_file(os.path.join(context.cwd, options.file(".condor.sub")))
        earlier = Options.from_arguments(argv(next(description.expand(context).ads())))
    except (FormatError, StopIteration):
        return options
    unset = [name for name in _KEPT_BY_UPDATE if getattr(options, name) is None]
    return replace(options, **{name: getattr(earlier, name) for name in unset})


def _text(options: Options, cwd: str, dag: Dag, directives: Directives) -> str:
    names = [_GETENV, *options.include_env, *directives.getenv, dag.settings.manager_getenv]
    takes_all = options.import_env or dag.settings.manager_getenv.lower() == "true"
    environment = dict(directives.environment)
    if dag.settings.config_file:
        environment["_CONDOR_DAGMAN_CONFIG_FILE"] = dag.settings.config_file  # For subdags to inherit.
    for entries in options.insert_env:
        with Place("-insert_env"):
            environment |= environment_entries(entries)
    default_name = f"{literal(os.path.basename(options.dag_files[0]))}+$(Cluster)"
    commands = {
        "universe": "scheduler",
        "executable": "condor_dagman",
        "transfer_executable": "false",
        "arguments": quote_arguments(options.manager_arguments()),
        "getenv": "true" if takes_all else literal(",".join(filter(None, names))),
        "environment": quote_arguments(map("=".join, environment.items())) if environment else None,
        "output": literal(options.file(".lib.out")),
        "error": literal(options.file(".lib.err")),
        "log": literal(options.file(".dagman.log")),
        "batch_name": literal(options.batch_name) if options.batch_name else default_name,
        "batch_id": "$(batch_id:$(Cluster).0)",  # A subdag keeps that of the workflow above it.
        "notification": options.notification,
    }
    inserted = options.insert_sub_file or dag.settings.insert_sub_file
    lines = [
        f"# The manager job of {' '.join(options.dag_files)}. Written anew each time the DAG is submitted.",
        *(f"{name} = {value}" for name, value in commands.items() if value),
        *([read_text(path_in(cwd, inserted), comments=COMMENT).rstrip()] if inserted else []),
        *(f"MY.{name} = {value}" for name, value in directives.attributes.items()),
        *options.append,
        "queue",
    ]
    return "\n".join(lines) + "\n"
