"""The dashboard's addresses. Each page is whole HTML, which the browser asks for again to keep it live."""

import asyncio
import contextlib
import importlib.util
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import (
    FileResponse,
    HTMLResponse,
    JSONResponse,
    PlainTextResponse,
    Response,
    StreamingResponse,
)
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from roost.client import answers
from roost.client.pool import AsyncClient
from roost.client.views import AsyncViews
from roost.events.errors import NoPoolError, RoostError
from roost.protocol.cancelling import end_tasks
from roost.web.guard import LOOPBACK_NAMES, Guard
from roost.web.look import Look, NotFoundError
from roost.web.pages import apps, clouds, job, listing, machines, pool, results, sql, usage, workflows
from roost.web.rendering import render

# The client would wait a minute for a service that is silent, and the page should say so sooner.
SILENCE_S = 8

Result = TypeVar("Result")
Page = Callable[..., Awaitable[dict[str, Any]]]
Endpoint = Callable[[Request], Awaitable[Response]]

# Each address's template, and what fills it.
PAGES: dict[str, tuple[str, Page]] = {
    "/": ("pool", pool.pool),
    "/queue": ("listing", listing.queue),
    "/history": ("listing", listing.history),
    "/jobs/{job}": ("job", job.job),
    "/results": ("submissions", results.submissions),
    "/results/{jobs}": ("results", results.results),
    "/machines": ("machines", machines.machines),
    "/machines/{name:path}": ("machine", machines.machine),
    "/workflows": ("workflows", workflows.workflows),
    "/workflows/{number:int}": ("workflow", workflows.workflow),
    "/usage": ("usage", usage.usage),
    "/clouds": ("clouds", clouds.clouds),
    "/apps": ("apps", apps.apps),
    "/apps/{name}": ("app", apps.app),
    "/sql": ("sql", sql.sql),
}


class _Outage:
    """Says in the terminal, once, that the pool is away. The pages go on asking."""

    def __init__(self) -> None:
        self._is_on = False

    def note(self, error: RoostError | None) -> None:
        if isinstance(error, NoPoolError) and not self._is_on:
            answers.tell(f"The pool is unreachable: {error}")
        self._is_on = isinstance(error, NoPoolError)


def make_app(views: AsyncViews, token: str) -> Starlette:
    @contextlib.asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[dict[str, Any]]:
        async with views if isinstance(views, AsyncClient) else contextlib.nullcontext():
            yield {"views": views, "outage": _Outage()}

    return Starlette(
        routes=[
            Route("/static/plotly.js", _plotly),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
            Route("/position", _data(_position)),
            Route("/sql.csv", _data(_sql_csv)),
            Route("/results.csv", _data(_results_csv)),
            *(Route(path, _page(*page)) for path, page in PAGES.items()),
            Route("/{anything:path}", _page("base", _no_page)),
        ],
        middleware=[
            Middleware(TrustedHostMiddleware, allowed_hosts=LOOPBACK_NAMES),
            Middleware(Guard, token=token),
        ],
        lifespan=lifespan,
    )


def _page(template: str, fill: Page) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        look = _look(request)
        if not request.state.has_token:
            return HTMLResponse(render("base", look, is_shell=True))
        try:
            values = await _while_heard(look, lambda: fill(look, **request.path_params))
            request.state.outage.note(None)
            return HTMLResponse(render(template, look, **values))
        except RoostError as error:
            request.state.outage.note(error)
            page = render(template, look, problem=str(error), is_unreachable=isinstance(error, NoPoolError))
            return HTMLResponse(page, _status(error))

    return _while_wanted(endpoint)


def _data(answer: Callable[[Look], Awaitable[Response]]) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        if not request.state.has_token:
            return PlainTextResponse("This needs the token.", 401, {"WWW-Authenticate": "Bearer"})
        try:
            return await _while_heard(look := _look(request), lambda: answer(look))
        except RoostError as error:
            return PlainTextResponse(str(error), _status(error))

    return _while_wanted(endpoint)


def _while_wanted(endpoint: Endpoint) -> Endpoint:
    """A query that the browser has given up would otherwise keep one of the pool's few query processes."""

    async def left(request: Request) -> Response:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        return Response(status_code=204)

    async def raced(request: Request) -> Response:
        return await _first(endpoint(request), left(request))

    return raced


async def _while_heard(look: Look, work: Callable[[], Awaitable[Result]]) -> Result:
    """A query may take long, but not on a pool that cannot even say where its log ends."""

    async def listen() -> NoReturn:
        while True:
            await asyncio.sleep(1)
            await _promptly(look.views.position())

    await _promptly(look.locate())
    return await _first(work(), listen())


async def _promptly(question: Awaitable[object]) -> None:
    try:
        async with asyncio.timeout(SILENCE_S):
            await question
    except TimeoutError:
        raise NoPoolError(f"it has not answered for {SILENCE_S} s; `roost doctor` may say why") from None


async def _first(*rivals: Awaitable[Result]) -> Result:
    tasks = [asyncio.ensure_future(each) for each in rivals]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return done.pop().result()
    finally:
        await end_tasks(tasks)
        # When the pool stops, both may fail. An error that nobody takes is printed with its traceback.
        await asyncio.gather(*tasks, return_exceptions=True)


def _look(request: Request) -> Look:
    return Look(request.state.views, "/" + request.scope["path"].lstrip("/\\"), request.query_params)


def _status(error: RoostError) -> int:
    return 503 if isinstance(error, NoPoolError) else 404 if isinstance(error, NotFoundError) else 400


async def _no_page(look: Look, anything: str) -> dict[str, Any]:
    raise NotFoundError(f"there is no page {look.path}")


async def _position(look: Look) -> Response:
    return JSONResponse(look.last)


async def _sql_csv(look: Look) -> Response:
    return await _csv(look.views.stream_sql(look.get("q"), "csv", at=look.at))


async def _results_csv(look: Look) -> Response:
    return await _csv(look.views.stream_results(look.get("jobs"), "csv", at=look.at, **results.asked(look)))


async def _csv(pages: AsyncIterator[bytes]) -> Response:
    # A faulty query fails here, while the status can still say so.
    first = await anext(pages, b"")

    async def whole() -> AsyncIterator[bytes]:
        yield first
        async for page in pages:
            yield page

    headers = {"Content-Disposition": 'attachment; filename="roost.csv"'}
    return StreamingResponse(whole(), headers=headers, media_type="text/csv")


async def _plotly(_: Request) -> Response:
    """Plotly's Python package is here for this one file, and is never imported."""
    package = importlib.util.find_spec("plotly")
    assert package and package.origin
    return FileResponse(Path(package.origin).parent / "package_data/plotly.min.js")
