"""What a workflow needs of its submitter's files. Its scripts may read anything in their folders."""

import glob
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from roost.formats.dag.checking import rehearse
from roost.formats.dag.loading import load, trial_context
from roost.formats.dag.model import Node, Settings
from roost.formats.dag.options import Options
from roost.formats.dag.rescue import save_folder
from roost.formats.errors import FormatError
from roost.formats.submit import mirror
from roost.formats.submit.needs import Needs, rows
from roost.formats.submit.urls import KEY_FILES

# No path has it by chance.
_STAND_IN = 1_987_654_321


def add_workflow(needs: Needs, options: Options, cwd: str, environ: Mapping[str, str]) -> None:
    _Survey(needs, environ, options.use_dag_dir).workflow(options, cwd)


def add_nodes(needs: Needs, nodes: Iterable[Node], settings: Settings, environ: Mapping[str, str]) -> None:
    _Survey(needs, environ, use_dag_dir=False).nodes(nodes, settings)


def moved(node: Node, root: str) -> Node:
    """As it would be, had it been read in the mirror."""
    return replace(
        node,
        directory=mirror.as_seen_from(root, node.directory),
        submit_file=mirror.as_seen_from(root, node.submit_file),
        save_point_file=node.save_point_file and mirror.as_seen_from(root, node.save_point_file),
    )


class _Survey:
    def __init__(self, needs: Needs, environ: Mapping[str, str], use_dag_dir: bool) -> None:
        self._needs, self._environ, self._use_dag_dir = needs, environ, use_dag_dir
        self._subdags: set[tuple[str, str]] = set()

    def workflow(self, options: Options, cwd: str) -> None:
        found, places = load(options, cwd, self._environ, check_submit_files=False), self._needs.places
        # Rescue files, .dagman.out and the like.
        stems = {os.path.join(cwd, options.file("")), os.path.join(cwd, options.file(".dagman.out"))}
        for stem in map(mirror.resolved, stems):
            self._read(cwd, *filter(os.path.isfile, glob.glob(f"{glob.escape(stem)}*")))
            self._needs.empty_folders.add(os.path.dirname(stem))
            places.patterns.add(re.escape(stem) + "[^/]*")
        places.trees.add(saves := mirror.resolved(save_folder(options, cwd)))
        self._read(cwd, saves, options.load_save, options.rescue_file, *found.digests)
        self._read(cwd, found.settings.config_file, found.dot_file.header_file if found.dot_file else None)
        self._read(cwd, found.job_state_log, found.settings.insert_sub_file)
        written = [each.path for each in (found.status_file, found.dot_file) if each]
        for path in filter(
            None, [*written, found.job_state_log, *(node.save_point_file for node in found.nodes)]
        ):
            self._needs.empty_folders.add(os.path.dirname(path))
            places.patterns.add(re.escape(path) + r"(\.[0-9]+|\.old)?")
        self._needs.logs.add(found.settings.nodes_log)
        self._needs.empty_folders.add(os.path.dirname(found.settings.nodes_log))
        self.nodes(found.nodes, found.settings)

    def nodes(self, nodes: Iterable[Node], settings: Settings) -> None:
        for node in nodes:
            self._needs.workflow_folders.add(node.directory)
            self._needs.places.folders.add(node.directory)
            self._read(node.directory, node.submit_file)
            for script in filter(None, (node.pre, node.post, node.hold)):
                self._script(node.directory, script.argv, script.debug_file)
            # What cannot be read yet may be written by an earlier node, in a folder that is sent.
            with suppress(FormatError):
                if node.kind == "subdag":
                    self._subdag(node)
                else:
                    self._jobs(node, settings)

    def _script(self, folder: str, words: list[str], debug_file: str | None) -> None:
        program, *arguments = words
        self._read(folder, None if mirror.is_of_system(program) else program, debug_file)
        beside = [word for word in arguments if not word.startswith("/")]
        self._read(folder, *(word for word in beside if os.path.isfile(os.path.join(folder, word))))
        if debug_file:
            self._needs.places.files.add(mirror.resolved(os.path.join(folder, debug_file)))

    def _subdag(self, node: Node) -> None:
        if (key := (node.directory, node.submit_file)) not in self._subdags:
            self._subdags.add(key)
            self.workflow(Options([node.submit_file], use_dag_dir=self._use_dag_dir), node.directory)

    def _jobs(self, node: Node, settings: Settings) -> None:
        context = replace(trial_context(node.directory, self._environ), cluster=_STAND_IN)
        submission, files_read = rehearse(node, settings, context)
        self._read(node.directory, *files_read)
        if submission:
            for group in submission.groups:
                self._needs.add(group, str(_STAND_IN))
                for folder, *key_files in rows(group, "Iwd", *KEY_FILES):
                    self._read(folder, *key_files)

    def _read(self, folder: str, *names: str | None) -> None:
        paths = (mirror.resolved(os.path.join(folder, name)) for name in names if name)
        self._needs.inputs.update(path for path in paths if not mirror.is_device(path))
