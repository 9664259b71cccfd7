"""One look at the pool: a page's address, and the moment that it shows."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any
from urllib.parse import quote, urlencode

from roost.client import answers
from roost.client.pool import AsyncClient
from roost.client.times import position_or_time
from roost.client.views import AsyncViews
from roost.events.errors import RoostError
from roost.formats.lazy_dataclasses import field_types
from roost.protocol.rows import Job, LoggedEvent, Run
from roost.web.shared_reasons import SharedReasons

ROWS_A_PAGE = 50

Row = dict[str, Any]


class NotFoundError(RoostError):
    """What the address names does not exist, or did not yet."""


@dataclass(frozen=True)
class Pages:
    """Where one page of rows stands among all."""

    number: int
    rows: int

    @property
    def last(self) -> int:
        return max(1, -(-self.rows // ROWS_A_PAGE))

    @property
    def shown(self) -> range:
        return range(self.rows)[(self.number - 1) * ROWS_A_PAGE :][:ROWS_A_PAGE]


class Look:
    def __init__(self, views: AsyncViews, path: str, query: Mapping[str, str]) -> None:
        self.views = views
        self.path = path
        self.query = {name: text for name, text in query.items() if text.strip() and name != "token"}
        self.at: int | None = None
        """The position that the page is rewound to; None for the present."""
        self.last: int | None = None
        self.event: LoggedEvent | None = None
        self.beginning: LoggedEvent | None = None
        """If history has been pruned, the first event to which the page can be rewound."""
        self.is_pruned = False
        """Whether the address names a moment before that."""
        self.saw: SharedReasons | None = None
        """What the sender of the link was told, if it is about this moment."""
        self.now = datetime.now(UTC)

    async def locate(self) -> None:
        """Find the ends of the log, and the event at which the page stands."""
        saw = self.query.pop("saw", "")
        replay = self.views.replay()
        self.beginning = (await replay.current()).event
        step = await replay.forward(2**62)
        self.last, self.event = step.total, step.event
        # A moment that is refused stays out of the page's links.
        if moment := self.query.pop("at", "").strip():
            step = await replay.goto(wanted := position_or_time(moment))
            if first := self.beginning:
                self.is_pruned = wanted < first.position if isinstance(wanted, int) else wanted < first.at
            self.at, self.event = step.position, step.event
            self.query["at"] = str(self.at)
        if self.event:
            self.now = max(self.now, self.event.at) if self.live else self.event.at
        if saw and (reasons := SharedReasons.unpack(saw)).position == self.at:
            self.saw = reasons

    @property
    def client(self) -> AsyncClient | None:
        """None for a log in a file."""
        return self.views if isinstance(self.views, AsyncClient) else None

    @property
    def live(self) -> AsyncClient | None:
        """The client, if the page shows the present. The services can tell of nothing else."""
        return self.client if self.at is None else None

    def get(self, name: str) -> str:
        return self.query.get(name, "").strip()

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        if (chosen := self.get(name) or default) not in (*choices, default):
            raise RoostError(f"{name} cannot be {chosen!r}; it can be {', '.join(choices)}")
        return chosen

    def number(self, name: str, default: int) -> int:
        if not re.fullmatch("[1-9][0-9]{0,11}|", text := self.get(name)):
            raise RoostError(f"{name} must be a number from 1, and {text!r} is not")
        return int(text) if text else default

    def one_page(self) -> str:
        """The clause that keeps the rows of the page that is asked for."""
        return f"LIMIT {ROWS_A_PAGE} OFFSET {(self.number('page', 1) - 1) * ROWS_A_PAGE}"

    def pages(self, rows: int) -> Pages:
        return Pages(self.number("page", 1), rows)

    def missing(self, thing: str) -> NotFoundError:
        text = f"there is no {thing}" if self.at is None else f"there was no {thing} at this event"
        if self.beginning:
            text += f"; what had ended by {self.beginning.at:%Y-%m-%d %H:%M} UTC has been pruned"
        return NotFoundError(text)

    def counted(self, counts: Mapping[str, int], states: Collection[str], chosen: str) -> dict[str, Any]:
        """The `counts` and `pages` of rows that can be narrowed to one state."""
        return {
            "counts": {name: counts.get(name, 0) for name in states if counts.get(name) or name == chosen},
            "pages": self.pages(counts.get(chosen, 0) if chosen else sum(counts.values())),
        }

    def link(self, path: str, /, **query: object) -> str:
        """The address of a page at this moment. It never holds the token."""
        values = {**query, "at": query.get("at", self.query.get("at"))}
        kept = urlencode({name: value for name, value in values.items() if value not in (None, "")})
        return quote(path) + (f"?{kept}" if kept else "")

    def changed(self, **query: object) -> str:
        """This page's address with other values, and from its first page of rows."""
        return self.link(self.path, **{"at": None, **self.query, "page": None, **query})

    async def tables(self, **queries: str) -> dict[str, list[Row]]:
        """The rows of several queries, with times as text.

        They are asked as one, so that they agree with each other and the log is rewound once.
        """
        lists = (
            f"(SELECT list(line ORDER BY number) FROM (SELECT line, row_number() OVER () AS number"
            f" FROM ({query}) AS line))"
            for query in queries.values()
        )
        [found] = (await self.views.sql(f"SELECT {', '.join(lists)}", at=self.at)).rows
        return {name: rows or [] for name, rows in zip(queries, found, strict=True)}


def as_job(row: Row) -> Job:
    """From some of the columns of `jobs`. The others are None."""
    return answers.to_row(Job, dict.fromkeys(field_types(Job)) | row)


def as_run(row: Row) -> Run:
    """From some of the columns of `runs`, and whatever else a page has put beside them."""
    return answers.to_row(Run, {name: row.get(name) for name in field_types(Run)})


def quoted(text: str) -> str:
    """Text as a literal in SQL."""
    if "\0" in text:
        raise RoostError("a filter cannot hold a NUL character")
    return "'{}'".format(text.replace("'", "''"))


def query_in(name: str, **pieces: object) -> str:
    return (files("roost.web") / "sql" / f"{name}.sql").read_text(encoding="utf-8").format(**pieces)
