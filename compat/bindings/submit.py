"""`Submit` and `SubmitResult`.

The submit language is imported where it is first needed, so that a program that only asks starts sooner.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from roost.compat.bindings.enums import SubmitMethod
from roost.compat.bindings.errors import HTCondorIOError, HTCondorValueError, translated
from roost.compat.classad import ClassAd, ExprTree
from roost.protocol.home import Home

if TYPE_CHECKING:
    from roost.compat.bindings.queueing import Item, Queued, Step
    from roost.formats.submit import Context, Description

_QUEUE_WORD = re.compile(r"\s*queue(?:\s+|$)", re.IGNORECASE)
_ITEM_LIST = re.compile(r"(?<![^\s)])(?:in|from|matching)(?![^\s(\[])", re.IGNORECASE)


class Submit(MutableMapping[str, str]):
    """A submit description: unexpanded values by name, in any case, and its queue statement."""

    _ad_type: ClassVar[type[ClassAd]] = ClassAd

    def __init__(
        self, input: Mapping[str, object] | str | None = None, queue: str | None = None, **kwargs: object
    ) -> None:
        self._entries: dict[str, tuple[str, str]] = {}
        self._queue = ""
        self._method: int = SubmitMethod.PythonBindings
        if isinstance(input, str):
            self._read(input)
        elif not isinstance(input, Mapping | None):
            raise TypeError("input must be a mapping, the text of a submit file, or None")
        for name, value in (*(input.items() if isinstance(input, Mapping) else ()), *kwargs.items()):
            self[name] = value
        if queue is not None:
            self.setQArgs(queue)

    @classmethod
    def from_dag(cls, filename: str | os.PathLike[str], options: Mapping[str, object] | None = None) -> Self:
        """Check a DAG, write its manager job's submit file, and describe that job.

        `options` are those of `condor_submit_dag`, without the dash.
        """
        from roost.compat.bindings.collector import connect
        from roost.compat.bindings.queueing import warn
        from roost.formats import dag

        if not isinstance(options, Mapping | None):
            raise TypeError("options must be a dict")
        cwd, home = os.getcwd(), Home()
        with translated():
            chosen = dag.Options.from_mapping(os.fspath(filename), options or {})
        with translated(HTCondorIOError):
            if home.has_pool():
                client = connect(home)
                dag.refuse_if_running(
                    chosen, cwd, client.ads(owner=client.user, constraint=dag.LIVE_MANAGERS)
                )
            prepared = dag.prepare(chosen, cwd, os.environ)
        warn(*prepared.warnings)
        return cls(prepared.text)

    def _read(self, text: str) -> None:
        from roost.compat.bindings.queueing import warn
        from roost.formats.submit import Description, syntax

        with translated():
            description = Description.from_text(text)
            values = description.values(_context())
        self._entries = {name.lower(): (name, value) for name, value in values.items()}
        self._queue = description.queue_arguments or ""
        queues = [each for each in syntax.parse(text, "<text>") if isinstance(each, syntax.Queue)]
        if len(queues) > 1:
            warn(queues[1].place.say("a Submit ends at its first queue statement, so this one is left out"))

    def __getitem__(self, key: str) -> str:
        if (entry := self._entries.get(_name(key).lower())) is None:
            raise KeyError(key)
        return entry[1]

    def __setitem__(self, key: str, value: object) -> None:
        name, text = _name(key), _text(key, value)
        if name.lower() == "queue":
            raise HTCondorValueError("queue is not a value. Give it to setQArgs, or a count to submit")
        if earlier := self._entries.get(name.lower()):
            name = earlier[0]
            text = re.sub(re.escape(f"$({name})"), lambda _: earlier[1], text, flags=re.IGNORECASE)
        self._entries[name.lower()] = name, text

    def __delitem__(self, key: str) -> None:
        if self._entries.pop(_name(key).lower(), None) is None:
            raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter([name for name, _ in self._entries.values()])

    def __len__(self) -> int:
        return len(self._entries)

    def __str__(self) -> str:
        return f"{self._assignments()}{f'queue {self._queue}'.rstrip()}\n"

    def __repr__(self) -> str:
        return f"Submit({self})"

    def _assignments(self) -> str:
        return "".join(
            f"{name} @=end\n{value}\n@end\n" if "\n" in value else f"{name} = {value}\n"
            for name, value in self._entries.values()
        )

    def expand(self, attr: str) -> str:
        """A value with its macros expanded, as for job 1.0."""
        if attr not in self:
            raise KeyError(attr)
        with translated():
            return self._description("").expanded(attr, _context())

    def getQArgs(self) -> str:
        """What follows the word `queue`, without the lines of an inline list."""
        return self._queue.partition("\n")[0]

    def setQArgs(self, args: str) -> None:
        if not isinstance(args, str):
            raise TypeError("args must be a string")
        self._queue = _without_queue_word(args)

    def itemdata(self, qargs: str | None = None) -> Iterator[Any] | None:
        """The items of the queue statement, or of `qargs`: strings if it names no variables, else dicts.

        None if it has no list of items.
        """
        return self._items(_without_queue_word(qargs) if qargs else self._queue)

    def _items(self, queue: str) -> Iterator[Any] | None:
        if not (keyword := _ITEM_LIST.search(queue)):
            return None
        with translated():
            items = self._description(queue).items(_context())
        is_named = re.search(r"(?<![^\s,])[^\W\d][\w.]*\s*$", queue[: keyword.start()])
        return iter(items if is_named else [item["Item"] for item in items])

    def jobs(
        self,
        count: int = 0,
        itemdata: Iterable["Item"] | None = None,
        clusterid: int = 1,
        procid: int = 0,
        qdate: int = 0,
        owner: str = "",
    ) -> Iterator[ClassAd]:
        """The ads that the jobs would have. Nothing is submitted, and no pool is needed."""
        from roost.compat.bindings.queueing import job_ads

        for ad in job_ads(self._step(count, itemdata), clusterid, procid, owner):
            if qdate:
                ad["QDate"] = qdate
            yield self._ad_type.wrap(ad)

    procs = jobs

    def getSubmitMethod(self) -> int:
        return int(self._method)

    def setSubmitMethod(self, method_value: int = -1, allow_reserved_values: bool = False) -> None:
        """Set the jobs' `JobSubmitMethod`. A negative number leaves it out."""
        if 0 <= method_value < SubmitMethod.UserSet and not allow_reserved_values:
            raise HTCondorValueError("a submit method below 100 needs allow_reserved_values=True")
        self._method = method_value

    def issue_credentials(self) -> None:
        """None, which says that the jobs need no credentials beyond the pool's own."""

    def _description(self, queue: str) -> "Description":
        from roost.formats.submit import Description

        return Description.from_mapping(self, queue=queue)

    def _step(self, count: int, itemdata: Iterable["Item"] | None) -> "Step":
        """A count or items, where given, replace those of the queue statement."""
        from roost.client.python_values import item_texts
        from roost.compat.bindings.queueing import Step

        method = {"MY.JobSubmitMethod": str(int(self._method))} if self._method >= 0 else {}
        values = method | dict(self._entries.values())
        if itemdata is None and not count:
            return Step(values, queue=self._queue or None)
        items = self._items(self._queue) if itemdata is None else itemdata
        with translated():
            return Step(values, count or 1, None if items is None else list(item_texts(items)))


class SubmitResult:
    """Which jobs a submission made."""

    def __init__(self, queued: "Queued", ad_type: type[ClassAd]) -> None:
        self._queued = queued
        self._ad_type = ad_type

    def cluster(self) -> int:
        return self._queued.cluster

    def first_proc(self) -> int:
        return self._queued.first_proc

    def num_procs(self) -> int:
        return self._queued.size

    def clusterad(self) -> ClassAd:
        """The first job's ad as it was submitted, without what tells it from the others."""
        ad = self._ad_type.wrap(self._queued.first_ad)
        for name in ("ProcId", "GlobalJobId"):
            ad.pop(name, None)
        return ad

    def __int__(self) -> int:
        return self.cluster()

    def __str__(self) -> str:
        jobs = f"{self.num_procs()} jobs into cluster {self.cluster()},{self.first_proc()}"
        return f"Submitted {jobs} :\n{self.clusterad().printOld()}"

    def __repr__(self) -> str:
        procs = f"first_proc={self.first_proc()}, num_procs={self.num_procs()}"
        return f"SubmitResult(cluster={self.cluster()}, {procs})"


def _context() -> "Context":
    from roost.client.submitting import local_context

    return local_context(1)


def _without_queue_word(text: str) -> str:
    return text[word.end() if (word := _QUEUE_WORD.match(text)) else 0 :].strip()


def _name(key: object) -> str:
    if not isinstance(key, str):
        raise TypeError("key must be a string")
    return f"MY.{key[1:]}" if key.startswith("+") else key


def _text(name: str, value: object) -> str:
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, ClassAd | ExprTree):
        return repr(value)
    if isinstance(value, str | int | float | None):
        return "undefined" if value is None else str(value)
    from roost.client.python_values import command_text

    with translated():
        return command_text(name, value)
