"""What each path answers. Nothing here changes the cluster."""

import functools
import importlib.resources
import json
import re
from pathlib import PurePath

from aiohttp import web
from aiohttp.typedefs import Handler

from gridbatch.dashboard import metrics
from gridbatch.dashboard.access import HEALTH_PATH, guard
from gridbatch.dashboard.observer import Observer
from gridbatch.model.errors import GridBatchError, TableNotFoundError, UsageError
from gridbatch.model.version import VERSION

_CONTENT_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    # With trusted types required and none allowed, the browser refuses to parse any string as HTML.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none';"
        " require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Server": "gridbatch",
    "X-Content-Type-Options": "nosniff",
}


def application(observer: Observer, token: str) -> web.Application:
    async def overview(_: web.Request) -> web.Response:
        snapshot, latest = await observer.snapshot(), await observer.jobs()
        listed = {job.id for job in latest.jobs}
        jobs = [*latest.jobs, *(job for job in snapshot.activity.running if job.id not in listed)]
        return _json(vars(snapshot) | {"jobs": jobs, "older": latest.older, "version": VERSION})

    async def jobs(request: web.Request) -> web.Response:
        before = request.query.get("before", "")
        if not re.fullmatch("[0-9]{0,18}", before):
            raise web.HTTPBadRequest(text="before= takes the number that a page gives as older.\n")
        search = request.query.get("search", "")
        return _json(await observer.jobs(search, int(before) if before else None))

    async def table(request: web.Request) -> web.Response:
        return _json(await observer.table(request.query.get("name", "")))

    async def job(request: web.Request) -> web.Response:
        return _json(await observer.job(request.match_info["id"]))

    async def scrape(_: web.Request) -> web.Response:
        text = metrics.exposition(await observer.snapshot())
        return web.Response(body=text.encode(), headers={"Content-Type": metrics.CONTENT_TYPE})

    app = web.Application(middlewares=[guard(token), _explain_errors])
    app.on_response_prepare.append(_add_headers)
    app.router.add_get(HEALTH_PATH, functools.partial(_fixed, "ok\n", "text/plain"))
    app.router.add_get("/metrics", scrape)
    app.router.add_get("/data/overview", overview)
    app.router.add_get("/data/jobs", jobs)
    app.router.add_get("/data/jobs/{id}", job)
    app.router.add_get("/data/table", table)
    for file in (importlib.resources.files(__package__) / "static").iterdir():
        if content_type := _CONTENT_TYPES.get(PurePath(file.name).suffix):
            path = "/" if file.name == "index.html" else f"/static/{file.name}"
            app.router.add_get(
                path, functools.partial(_fixed, file.read_text("utf-8"), content_type)
            )
    return app


async def _fixed(text: str, content_type: str, _: web.Request) -> web.Response:
    return web.Response(text=text, content_type=content_type)


def _json(value: object) -> web.Response:
    return web.json_response(text=json.dumps(value, default=vars, separators=(",", ":")))


@web.middleware
async def _explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except GridBatchError as error:
        status = 404 if isinstance(error, UsageError | TableNotFoundError) else 503
        return web.Response(status=status, text=f"{error}\n")


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
