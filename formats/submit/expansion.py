"""Makes the jobs of a description's queue statements, once it is known how many there are."""

from collections.abc import Iterator, Mapping
from itertools import groupby, islice
from typing import Any, NamedTuple

from roost.formats.submit import lint, parallel, urls
from roost.formats.submit.attributes import GETENV_ATTRIBUTE
from roost.formats.submit.columns import cells
from roost.formats.submit.draft import Draft
from roost.formats.submit.errors import Place, Warnings
from roost.formats.submit.files import FileChecks
from roost.formats.submit.items import Items
from roost.formats.submit.limits import MAX_PARAM_CHARS
from roost.formats.submit.macros import Definitions, Macros, Session
from roost.formats.submit.overwrites import Overwrites
from roost.formats.submit.submission import JobGroup, Params, Submission, make_group, merge_small
from roost.formats.submit.syntax import Assignment
from roost.formats.submit.translate import complete, inherited
from roost.formats.url_secrets import redacted


class Batch(NamedTuple):
    """A queue statement, with the definitions that stood when it was reached."""

    place: Place
    definitions: Definitions
    items: Items
    ranks: int = 0  # In the parallel universe, its machine_count, by which `items.steps` is multiplied.

    def assignments(self) -> Definitions:
        """A variable acts as an assignment on the queue statement's line, so it can be a command."""
        variables = {name.lower(): Assignment(self.place, name, "") for name in self.items.variables}
        return self.definitions | variables

    def macros(self, session: Session, first_proc: int = 0) -> Macros:
        return Macros(
            session,
            self.definitions,
            first_proc=first_proc,
            steps=self.items.steps,
            ranks=self.ranks,
            indexes=self.items.indexes,
            variables={name.lower(): values for name, values in self.items.variables.items()},
            is_table=self.items.table is not None,
        )

    def with_ranks(self, session: Session) -> "Batch":
        """With a job for each rank, if this is the parallel universe."""
        if not self.items.jobs:
            return self
        first = self.first_job()
        ranks = parallel.ranks_of(first.assignments(), first.macros(session), self.place)
        return self._replace(items=self.items._replace(steps=self.items.steps * (ranks or 1)), ranks=ranks)

    def first_job(self) -> "Batch":
        variables = {name: values[:1] for name, values in self.items.variables.items()}
        return self._replace(items=Items(1, self.items.indexes[:1], variables, self.items.table))


class Expansion:
    def __init__(
        self,
        session: Session,
        warnings: Warnings,
        node_vars: Mapping[str, str],
        *,
        is_trial: bool,
        ranks: int,
    ) -> None:
        self._node_vars = node_vars
        self._ranks = ranks  # Of the whole cluster, or 0 if it is no parallel job.
        self._first_draft: Draft | None = None
        self._manages = False
        self._session = session
        self._warnings = warnings
        self._is_trial = is_trial  # The cluster's number is only a stand-in.
        self._files = FileChecks(warnings)
        self._overwrites = Overwrites(warnings)
        self._spellings: dict[str, str] = {}
        self._inherited: dict[str, dict[str, str]] = {}
        self._groups: list[JobGroup] = []
        self._next_proc = session.context.first_proc
        self._max_materialize: int | None = None
        self._max_idle: int | None = None

    def add(self, batch: Batch) -> None:
        context, items = self._session.context, batch.items
        macros = batch.macros(self._session, self._next_proc)
        draft = Draft(batch.place, self._warnings, self._spellings)
        known_undefined = len(self._session.undefined)
        draft.read(list(batch.assignments().values()), macros)
        if items.table:
            lint.require_columns(list(self._session.undefined.items())[known_undefined:], items)
        if draft["getenv"] is not None:
            # The variables are gone once the job has left the queue, so a rerun takes them anew.
            draft.derive(GETENV_ATTRIBUTE, lambda text: text, "getenv")
        if submit_file := self._session.submit_file:
            draft.default("JobSubmitFile", submit_file)
        if not self._groups:
            self._read_limits(draft)
        lint.undefined_attributes(draft)
        complete(draft, context)
        urls.add_schemes(draft)
        self._manages |= bool(draft["manages_workflow"])
        if self._manages and (self._groups or items.jobs > 1):
            raise batch.place.error("a workflow's manager is one job. Give it a submission of its own")
        parallel.add_hosts(draft, batch.ranks, self._ranks)
        if self._ranks:
            self._first_draft = self._first_draft or draft
            parallel.check_alike(draft, self._first_draft)
        if self._is_trial and self._session.used & {"cluster", "clusterid", "jobid", "joblistid"}:
            self._files.pass_over(str(context.cluster))
        self._files.check(draft)
        self._files.sizes.add(draft)
        self._overwrites.check(draft, self._next_proc, items.jobs)
        self._groups += self._split(draft, self._params(macros, items), items.jobs)
        self._next_proc += items.jobs

    def finish(self) -> Submission:
        cluster, warnings = self._session.context.cluster, self._warnings.messages()
        limits = self._max_materialize, self._max_idle
        groups = [each for group in merge_small(self._groups) for each in urls.concealed(group)]
        return Submission(cluster, groups, warnings, *limits, list(self._files.log_folders))

    def _read_limits(self, draft: Draft) -> None:
        """They hold for the whole cluster, so the first job's values decide."""
        most: Any = next(iter(cells(draft["JobMaterializeLimit"])))
        most_idle: Any = next(iter(cells(draft["JobMaterializeMaxIdle"])))
        if most_idle is not None and most_idle < 1:
            raise draft.place("JobMaterializeMaxIdle").error(
                "max_idle below 1 would never queue a job. Raise it"
            )
        self._max_materialize = most if most is not None and most > 0 else None
        self._max_idle = most_idle

    def _params(self, macros: Macros, items: Items) -> Params:
        given = {name: [text] for name, text in self._node_vars.items()} | items.variables
        params: dict[str, Any] = {}
        for name, texts in given.items():
            used = macros.as_used(name, texts)
            values = used if isinstance(used, list) else [used] * items.jobs
            if max(map(len, values)) > MAX_PARAM_CHARS:
                # What is left of a URL that is cut may no longer look like credentials.
                values = [redacted(text) if len(text) > MAX_PARAM_CHARS else text for text in values]
                values = [
                    text if len(text) <= MAX_PARAM_CHARS else text[:MAX_PARAM_CHARS] + "..."
                    for text in values
                ]
            params[name] = values
        return params

    def _split(self, draft: Draft, params: Params, count: int) -> Iterator[JobGroup]:
        """A group's jobs agree on `hold` and `getenv`."""
        holds, getenvs = draft.settings.get("hold"), draft.settings.get("getenv")
        runs: list[tuple[Any, int]] = [((holds, getenvs), count)]
        if isinstance(holds, list) or isinstance(getenvs, list):
            pairs = islice(zip(cells(holds), cells(getenvs), strict=False), count)
            runs = [(pair, len(list(run))) for pair, run in groupby(pairs)]
        start = 0
        for (held, getenv), size in runs:
            attributes = {
                name: values[start : start + size] if isinstance(values, list) else values
                for name, values in draft.attributes.items()
            }
            own = {name: values[start : start + size] for name, values in params.items()}
            variables = self._variables(getenv or "")
            yield make_group(self._next_proc + start, size, attributes, bool(held), variables, own)
            start += size

    def _variables(self, getenv: str) -> dict[str, str]:
        if getenv not in self._inherited:
            self._inherited[getenv] = inherited(getenv, self._session.context.environ)
        return self._inherited[getenv]
