"""`roost dag submit` and `check`, and the commands that steer a workflow."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from roost.cli import options
from roost.cli.jobs.fetch import name_left_behind
from roost.cli.jobs.wait import fail_for_held
from roost.cli.terminal import output, prompt, words
from roost.cli.workflows import tables as dag_tables
from roost.client.pool import Client
from roost.client.workflows import check_dag
from roost.events.errors import RoostError
from roost.formats.text import read_text
from roost.protocol.rows import Workflow

BAR_EVERY_S = 0.5

File = Annotated[Path, typer.Argument(metavar="FILE", help="A DAG file in DAGMan's language.")]
Names = Annotated[list[str], typer.Argument(metavar="NODE...", help="Names of nodes.")]
Wait = Annotated[
    bool, typer.Option("--wait", "-w", help="Wait for the workflow, and exit with its exit code.")
]
MaxJobs = Annotated[int | None, typer.Option(min=0, metavar="N", help="Most nodes in the queue; 0 is any.")]
MaxIdle = Annotated[int | None, typer.Option(min=0, metavar="N", help="Submit none while N jobs are idle.")]
MaxPre = Annotated[int | None, typer.Option(min=0, metavar="N", help="Most PRE scripts at once.")]
MaxPost = Annotated[int | None, typer.Option(min=0, metavar="N", help="Most POST scripts at once.")]
MaxHold = Annotated[int | None, typer.Option(min=0, metavar="N", help="Most HOLD scripts at once.")]
UseDagDir = Annotated[bool, typer.Option("--use-dag-dir", help="Paths are relative to the DAG's folder.")]
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="A file of DAGMAN_* settings.")]


def submit(
    file: File,
    wait: Wait = False,
    force: Annotated[
        bool, typer.Option("--force", "-force", help="Start afresh, whatever an earlier run left.")
    ] = False,
    stop_at: Annotated[
        str | None, typer.Option(metavar="75%|N", help="Succeed as soon as so many nodes have.")
    ] = None,
    max_jobs: MaxJobs = None,
    max_idle: MaxIdle = None,
    max_pre: MaxPre = None,
    max_post: MaxPost = None,
    max_hold: MaxHold = None,
    priority: Annotated[int | None, typer.Option(metavar="N", help="Added to each node's.")] = None,
    batch_name: Annotated[str | None, typer.Option(metavar="NAME", help="A name for its jobs.")] = None,
    use_dag_dir: UseDagDir = False,
    config: Config = None,
    import_env: Annotated[
        bool, typer.Option("--import-env", help="Give scripts and getenv all of your environment.")
    ] = False,
    rescue_from: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Go on from this rescue file, not the last.")
    ] = None,
    load_save: Annotated[str | None, typer.Option(metavar="FILE", help="Go on from a save point.")] = None,
    after: options.After = None,
    as_json: options.Json = False,
) -> None:
    """Check a DAG and start it. If an earlier run left a rescue file, it goes on from there."""
    with Client() as client:
        submitted = client.dag.submit(
            file,
            after=options.listed(after),
            force=force,
            stop_at=stop_at,
            max_jobs=max_jobs,
            max_idle=max_idle,
            max_pre=max_pre,
            max_post=max_post,
            max_hold=max_hold,
            priority=priority,
            batch_name=batch_name,
            use_dag_dir=use_dag_dir,
            config=config,
            import_env=import_env,
            do_rescue_from=rescue_from,
            load_save=load_save,
        )
        output.warn(*submitted.warnings)
        rescue = f", from rescue file {submitted.rescue_number}" if submitted.rescue_number else ""
        output.confirm(f"Workflow {submitted.workflow} submitted{rescue}.", submitted if as_json else None)
        if submitted.spooled and not (wait or as_json):
            output.note(submitted.spooled)
        if wait:
            _wait_for(client, submitted.workflow, quiet=as_json, said=submitted.warnings)


def check(file: File, use_dag_dir: UseDagDir = False, config: Config = None) -> None:
    """Report every fault in a DAG and its submit files. It needs no pool, and writes nothing."""
    checked = check_dag(file, use_dag_dir=use_dag_dir, config=config)
    output.warn(*checked.warnings)
    output.say(f"{file} has {checked.nodes} node(s), {checked.edges} edge(s) and no fault.")


def wait(workflow: options.WorkflowId, timeout: options.Timeout = None) -> None:
    """Wait for a workflow, and exit with its exit code."""
    with Client() as client:
        _wait_for(client, workflow, timeout_s=options.timeout_s(timeout))


def pause(workflow: options.WorkflowId) -> None:
    """Start no more nodes. Those under way go on."""
    with Client() as client:
        changed = client.dag.pause(workflow)
    output.confirm(f"Workflow {workflow} is paused{'' if changed else ' already'}.")


def resume(workflow: options.WorkflowId) -> None:
    """Let a paused workflow go on."""
    with Client() as client:
        changed = client.dag.resume(workflow)
    output.confirm(f"Workflow {workflow} {'is resumed' if changed else 'was not paused'}.")


def cancel(workflow: options.WorkflowId, names: Names) -> None:
    """Stop nodes and fail them, with no retry. Their descendants will not run."""
    with Client() as client:
        output.confirm(f"{client.dag.cancel(workflow, names).nodes} node(s) cancelled.")


def skip(workflow: options.WorkflowId, names: Names) -> None:
    """Stop nodes and call them done, so that their children can start."""
    with Client() as client:
        output.confirm(f"{client.dag.skip(workflow, names).nodes} node(s) skipped.")


def rerun(
    workflow: options.WorkflowId,
    names: Annotated[list[str] | None, typer.Argument(metavar="[NODE]...", help="Names of nodes.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Every node that has failed.")] = False,
    wait: Wait = False,
    as_json: options.Json = False,
) -> None:
    """Run nodes again, with their descendants. If the workflow has ended, a new one goes on from it."""
    with Client() as client:
        failures = client.nodes(workflow, statuses=["failed"]) if failed else []
        if not (names or failures):
            raise RoostError("no node has failed" if failed else "name the nodes, or give --failed")
        result = client.dag.rerun(workflow, [*(names or []), *(node.name for node in failures)])
        output.warn(*result.warnings)
        done = f"{result.nodes} node(s) will run again."
        if result.workflow != workflow:
            nodes = f"{result.nodes} node(s) of workflow {workflow}"
            done = f"Workflow {result.workflow} submitted, to rerun {nodes}."
        output.confirm(done, result if as_json else None)
        if wait:
            _wait_for(client, result.workflow, quiet=as_json)


def add(
    workflow: options.WorkflowId,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Lines of a DAG, or - for standard input.")],
) -> None:
    """Add nodes and edges to a live workflow. PARENT lines may name the nodes that it has."""
    text, name = (prompt.piped_text(), "<stdin>") if file == "-" else (read_text(file, comments="#|//"), file)
    with Client() as client:
        result = client.dag.add(workflow, text, name=name)
    output.warn(*result.warnings)
    output.confirm(f"Workflow {workflow} is extended, with {result.nodes} new node(s).")


def throttle(
    workflow: options.WorkflowId,
    max_jobs: MaxJobs = None,
    max_idle: MaxIdle = None,
    max_pre: MaxPre = None,
    max_post: MaxPost = None,
    max_hold: MaxHold = None,
    category: Annotated[
        list[str] | None, typer.Option(metavar="NAME=N", help="A category's MAXJOBS; 0 lets none start.")
    ] = None,
) -> None:
    """Change a live workflow's limits. Those that are not given stay."""
    categories = dict(map(_category_limit, category or []))
    with Client() as client:
        client.dag.throttle(
            workflow,
            max_jobs=max_jobs,
            max_idle=max_idle,
            max_pre=max_pre,
            max_post=max_post,
            max_hold=max_hold,
            categories=categories,
        )
    output.confirm(f"The throttles of workflow {workflow} are changed.")


def _category_limit(text: str) -> tuple[str, int]:
    name, _, limit = text.rpartition("=")
    if not (name and limit.isascii() and limit.isdigit() and len(limit) <= 10):
        raise RoostError(f"{text!r} is not a category's limit: write big=5")
    return name, int(limit)


def _wait_for(
    client: Client, number: int, quiet: bool = False, timeout_s: float | None = None, said: Sequence[str] = ()
) -> None:
    held = _watch(client, number, timeout_s)
    name_left_behind(client, [str(number)])
    if held:
        dag_tables.warn(client, number, said)
        fail_for_held(client, [str(number)], held)
    if not client.workflows(number):
        output.fail(f"{number} is not a workflow that has begun. {client.why(number).reason}")
    # A manager job is removed before its workflow has wound up.
    next(
        event
        for event in client.events(number, types=["workflow_ended"], follow=True)
        if event.cluster == number
    )
    ended = client.workflow(number)
    if ended.status == "removed":
        # For its last files, if they are to come from the pool.
        client.wait(number, progress=False)
    dag_tables.warn(client, number, said)
    dag_tables.name_failures(client, ended)
    if ended.exit_code:
        output.fail(f"workflow {number} {_verdict(ended)}", ended.exit_code)
    if not quiet:
        output.confirm(f"Workflow {number} {_verdict(ended)}.")


def _watch(client: Client, number: int, timeout_s: float | None) -> int:
    """Returns the number of held jobs that ended the wait."""
    if not sys.stderr.isatty():
        return client.wait(number, timeout_s=timeout_s).held
    drawn_at = 0.0
    with output.progress_bar() as bar:
        task = bar.add_task("", total=None)
        for progress in client.watch(number, timeout_s=timeout_s):
            if progress.held or time.monotonic() - drawn_at > BAR_EVERY_S:
                for now in client.workflows(number):
                    total, counts = now.goal or now.nodes or None, dag_tables.counts(now)
                    bar.update(task, total=total, completed=now.done, description=counts)
                drawn_at = time.monotonic()
    return progress.held


def _verdict(ended: Workflow) -> str:
    assert ended.ended_at
    how = ended.status if ended.status in ("succeeded", "failed") else f"was {ended.status}"
    return (
        f"{how} after {words.duration((ended.ended_at - ended.started_at).total_seconds())}: {ended.reason}"
    )
