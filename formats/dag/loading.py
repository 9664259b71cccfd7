"""From a workflow's files to a Dag, or to all of their faults."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

from roost.formats.dag.building import Builder
from roost.formats.dag.checking import check_nodes
from roost.formats.dag.config import read_settings
from roost.formats.dag.directives import DIRECTIVES, Directives
from roost.formats.dag.errors import DagError, Report
from roost.formats.dag.graph import find_cycle
from roost.formats.dag.limits import MAX_NESTING
from roost.formats.dag.model import Addition, Dag, Node, Settings
from roost.formats.dag.options import Options
from roost.formats.dag.properties import PROPERTIES
from roost.formats.dag.reading import Reader, Source
from roost.formats.dag.rescue import rescue_number_to_use, rescue_path, save_folder, save_point_path
from roost.formats.dag.warnings import NodeWarnings
from roost.formats.dag.words import goal, path_in
from roost.formats.errors import FormatError, check_text, show
from roost.formats.submit import Context
from roost.formats.submit.errors import Place

_MOST_CYCLES = 10
# They go into one event.
_MOST_DIGESTS = 50
_MOST_NAMES_OF_A_CYCLE = 50


def load(options: Options, cwd: str, environ: Mapping[str, str], *, check_submit_files: bool) -> Dag:
    """Changes no file. `cwd` is absolute."""
    return load_with_directives(options, cwd, environ, check_submit_files=check_submit_files)[0]


def load_with_directives(
    options: Options, cwd: str, environ: Mapping[str, str], *, check_submit_files: bool
) -> tuple[Dag, Directives]:
    if not options.dag_files:
        raise DagError("no DAG file is named")
    subdags = _Subdags(options, cwd, environ) if check_submit_files else None
    dag, directives = _load(options, cwd, environ, subdags)
    if subdags:
        dag = replace(dag, warnings=list(dict.fromkeys([*dag.warnings, *subdags.warnings])))
    return dag, directives


class _Subdags:
    """Checks each subdag once, however many nodes run it."""

    def __init__(self, options: Options, cwd: str, environ: Mapping[str, str]) -> None:
        self.warnings: list[str] = []
        self.node_warnings = NodeWarnings(cwd)
        self._use_dag_dir = options.use_dag_dir
        self._environ = environ
        self._faults: dict[tuple[str, str, bool], list[str]] = {}
        self._open = {os.path.realpath(os.path.join(cwd, name)) for name in options.dag_files}

    def faults(self, node: Node, is_preceded: bool, is_afresh: bool) -> list[str]:
        path = os.path.realpath(os.path.join(node.directory, node.submit_file))
        if path in self._open:
            return [f"{node.submit_file} runs itself"]
        key = path, os.path.realpath(node.directory), is_preceded
        if key not in self._faults and len(self._open) <= MAX_NESTING:
            self._faults[key] = []
            self._open.add(path)
            try:
                options = Options(
                    [node.submit_file], use_dag_dir=self._use_dag_dir, autorescue=False if is_afresh else None
                )
                self.warnings += _load(options, node.directory, self._environ, self, is_preceded)[0].warnings
            except DagError as error:
                self._faults[key] = error.faults
            self._open.remove(path)
        return self._faults.get(key, [])


def _load(
    options: Options,
    cwd: str,
    environ: Mapping[str, str],
    subdags: _Subdags | None,
    is_preceded: bool = False,
) -> tuple[Dag, Directives]:
    """Without `subdags`, no node's own file is looked at."""
    report, directives, context = Report(), Directives(cwd), trial_context(cwd, environ)
    reader = Reader(cwd, report)
    sources = _read_files(options, cwd, reader)
    digests = dict(islice(reader.digests.items(), _MOST_DIGESTS))
    for source in sources:
        directives.read(source, report)
    settings = read_settings(options, directives.configs, context, report)

    builder = Builder(settings, report, save_folder(options, cwd))
    for number, source in enumerate(sources):
        builder.add(source, f"{number}." if len(sources) > 1 and settings.munge_node_names else "")
    if not builder.drafts and not report.fault_count:
        report.warn(Place(options.dag_files[0]), "there are no nodes")
    _check_cycles(builder, report)
    rescue_number, progress_file = _earlier_progress(options, cwd, settings)
    if progress_file:
        _apply_progress(reader.file(progress_file, cwd, Place(options.dag_files[0])), builder, report)

    nodes = builder.nodes()
    if progress_file and (done := sum(node.done for node in nodes)):
        report.warn(
            Place(progress_file.removeprefix(os.path.join(cwd, ""))),
            f"going on from this file, so {done:,} of {len(nodes):,} node(s) count as done and keep their "
            "earlier results, even if their inputs have changed. Use -force to run them all",
            "earlier progress",
        )
    if subdags:
        placed = zip(builder.drafts, nodes, builder.places.values(), strict=True)
        check_nodes(
            placed,
            builder.edges,
            settings,
            context,
            report,
            subdags.node_warnings,
            lambda node, may_change, waits: subdags.faults(node, may_change, waits or not progress_file),
            is_preceded,
        )
    dag = Dag(
        nodes=nodes,
        edges=builder.edges,
        settings=settings,
        category_limits=builder.category_limits,
        goal=_goal(options, directives, nodes, report),
        rescue_number=rescue_number,
        status_file=directives.status_file,
        dot_file=directives.dot_file,
        digests=digests,
        warnings=[*options.warnings, *report.finish()],
        weak=builder.weak,
        job_state_log=directives.job_state_log,
    )
    return dag, directives


def parse_addition(
    text: str,
    known_names: Sequence[str],
    cwd: str,
    *,
    settings: Settings | None = None,
    name: str = "<addition>",
    environ: Mapping[str, str] | None = None,
) -> Addition:
    """`known_names` are the workflow's nodes, in order. A cycle through its edges is not found here.

    With `environ`, the nodes' own files are checked too.
    """
    report = Report()
    reader = Reader(cwd, report)
    try:
        source = reader.text(check_text(text, "the text"), name, cwd)
    except DagError:
        raise
    except FormatError as fault:
        raise report.give_up(Place(name), str(fault)) from None
    reader.check_size(len(known_names) + source.node_count, source.command_count, Place(name))
    for command in source.commands:
        if command.keyword in DIRECTIVES or command.keyword in ("FINAL", "SERVICE"):
            report.fault(command.place, f"{command.keyword} cannot be added to a workflow that has started")
    settings = settings or Settings()
    builder = Builder(settings, report, os.path.join(cwd, "save_files"), known_names)
    builder.add(source)
    _check_cycles(builder, report)
    nodes = builder.nodes()
    if environ is not None:
        subdags, context = _Subdags(Options(), cwd, environ), trial_context(cwd, environ)
        placed = zip(builder.drafts, nodes, builder.places.values(), strict=True)
        check_nodes(placed, builder.edges, settings, context, report, subdags.node_warnings, subdags.faults)
        report.relay(subdags.warnings)
    return Addition(nodes, builder.edges, builder.category_limits, report.finish(), builder.weak)


def trial_context(cwd: str, environ: Mapping[str, str]) -> Context:
    return Context(cluster=1, cwd=cwd, environ=environ, umask=0o022, host="localhost")


def _read_files(options: Options, cwd: str, reader: Reader) -> list[Source]:
    sources = []
    nodes = commands = 0
    for name in options.dag_files:
        path = path_in(cwd, name)
        sources.append(reader.file(path, os.path.dirname(path) if options.use_dag_dir else cwd, Place(name)))
        nodes, commands = nodes + sources[-1].node_count, commands + sources[-1].command_count
        reader.check_size(nodes, commands, Place(name))
    return sources


def _check_cycles(builder: Builder, report: Report) -> None:
    edges, names = list(builder.edges), list(builder.indexes)
    for _ in range(_MOST_CYCLES):
        cycle = find_cycle(len(names), edges)
        if cycle is None:
            return
        # The line to blame is the last one that the cycle needs. Without it, other cycles come to light.
        following = dict(zip(cycle, [*cycle[1:], cycle[0]], strict=True))
        blamed = next(
            at
            for at, (parents, children) in reversed(list(enumerate(edges)))
            if not {following.get(parent) for parent in parents}.isdisjoint(children)
        )
        edges[blamed] = [], []
        shown = [names[index] for index in cycle[:_MOST_NAMES_OF_A_CYCLE]]
        if len(cycle) > len(shown):
            shown.append(f"({len(cycle) - len(shown):,} more)")
        report.fault(
            builder.edge_places[blamed], f"these nodes form a cycle: {' -> '.join([*shown, shown[0]])}"
        )


def _earlier_progress(options: Options, cwd: str, settings: Settings) -> tuple[int, str | None]:
    """The number of the rescue file to start from, and the path of that or of a save point."""
    if options.load_save:
        return 0, save_point_path(options.load_save, save_folder(options, cwd), cwd)
    if options.rescue_file:
        return 0, options.rescue_file
    number = options.rescue_from or (
        rescue_number_to_use(options, cwd, settings) if settings.autorescue else 0
    )
    return number, rescue_path(options, cwd, number) if number else None


def _apply_progress(source: Source, builder: Builder, report: Report) -> None:
    for place, word, rest, *_ in source.commands:
        try:
            if word not in ("DONE", "RETRY"):
                raise FormatError("a rescue file holds only DONE and RETRY lines")
            name, properties = PROPERTIES[word](rest)
        except FormatError as fault:
            report.fault(place, f"{word}: {fault}")
            continue
        if name not in builder.indexes:
            report.warn(place, f"node {show(name)} is no longer in the DAG", "the rescue file")
        elif (draft := builder.drafts[builder.indexes[name]])["kind"] in ("job", "subdag"):
            draft |= properties


def _goal(options: Options, directives: Directives, nodes: list[Node], report: Report) -> int | None:
    stated = (goal(options.stop_at), Place("-StopAt")) if options.stop_at else directives.goal
    if stated is None:
        return None
    total = sum(node.kind in ("job", "subdag") for node in nodes)
    count = stated[0].nodes(total)
    if count > total:
        report.fault(stated[1], f"STOP-AT asks for {count:,} successful nodes, and there are only {total:,}")
    return count
