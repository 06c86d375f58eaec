"""The built agent inside AgentOS."""

import asyncio
import copy
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import Any, cast

from agno.db.base import AsyncBaseDb, BaseDb
from agno.os import AgentOS
from agno.os.settings import AgnoAPISettings
from fastapi import FastAPI
from fastapi.responses import JSONResponse

from toolspan import ToolspanError
from toolspan.adapter import Plan, StoreError
from toolspan.adapter.helpers import new_id
from toolspan.adapter.serving import (
    AsgiApp,
    GracefulShutdown,
    LoopbackGuard,
    Receive,
    Scope,
    Send,
    route,
)
from toolspan_agno.agent import AppAgent
from toolspan_agno.models import open_connection
from toolspan_agno.off_loop import OffLoopDb
from toolspan_agno.record import Record
from toolspan_agno.security import in_our_server

_SESSION = re.compile(r"/sessions/([^/]+)(/rename)?/?")
_READY_SECONDS = 3.0


def agent_os(agent: AppAgent, **options: Any) -> FastAPI:
    """The ASGI app that `toolspan serve` runs. `options` are for `AgentOS`.

    It has no telemetry, opens the dependencies at start, and lets runs finish at the end.
    """
    runtime, ours = agent.runtime, agent.runtime.settings
    agent = copy.copy(agent)
    if isinstance(db := agent.db, BaseDb):
        agent.db = cast(AsyncBaseDb, OffLoopDb(db))
    if options.get("db") is db and db:
        options["db"] = agent.db
    users_lifespan = options.pop("lifespan", None)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with users_lifespan(app) if users_lifespan else nullcontext():
            await runtime.plan.warm_up()
            connecting = asyncio.create_task(open_connection(agent.model))
            yield
            connecting.cancel()
            await runtime.drain()

    key = ours.security_key.get_secret_value() or None
    # AUTHORIZATION_ENABLED in the environment would otherwise switch the key off.
    settings = AgnoAPISettings(os_security_key=key, authorization_enabled=False)
    settings.cors_origin_list = [*(settings.cors_origin_list or ()), *ours.allowed_origins]
    options = {"telemetry": False, **options, "agents": [agent, *options.get("agents", ())]}
    with in_our_server(key or ""):
        app = AgentOS(settings=settings, lifespan=lifespan, **options).get_app()
    app.add_middleware(_marked_as_ours, key=key or "")
    app.add_middleware(_guarded, agent=agent)
    # Outside AgentOS's CORS, which by itself lets Agno's sites in.
    app.add_middleware(LoopbackGuard, ours, authenticated=bool(key or options.get("authorization")))
    app.add_middleware(GracefulShutdown, ours.drain_timeout)
    return app


def _marked_as_ours(app: AsgiApp, /, key: str) -> AsgiApp:
    """Lets each agent that a request runs see which key the server demands."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        with in_our_server(key):
            await app(scope, receive, send)

    return serve


def _guarded(app: AsgiApp, /, agent: AppAgent) -> AsgiApp:
    """Adds `/ready`, which needs no key, and locks a session while a request edits it."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        if (path := route(scope)) == "/ready":
            return await _status(await _is_ready(agent))(scope, receive, send)
        edited = _SESSION.fullmatch(path) if scope["method"] != "GET" else None
        try:
            # AgentOS writes the whole session back, and would undo a run that ended meanwhile.
            async with agent.runtime.lock(edited[1]) if edited else nullcontext():
                return await app(scope, receive, send)
        except StoreError:
            return await _status(False)(scope, receive, send)

    return serve


def _status(is_up: bool) -> JSONResponse:
    return JSONResponse({"status": "ok" if is_up else "unavailable"}, 200 if is_up else 503)


async def _is_ready(agent: AppAgent) -> bool:
    async def probe(id: str) -> bool:
        assert agent.db is not None
        with suppress(ToolspanError):
            async with agent.runtime.lock(id):
                return bool(await Record.read(agent.db, id))
        return False

    # Not `wait_for`: a cancelled probe would wait for the same stuck database, to unlock.
    done, _ = await asyncio.wait([asyncio.create_task(probe(new_id()))], timeout=_READY_SECONDS)
    return any(task.result() for task in done)


def worker(rebuild: Callable[[], tuple[Any, Plan]]) -> FastAPI:
    """The same, built anew in a worker process."""
    adapter, plan = rebuild()
    return agent_os(adapter.build(plan))
