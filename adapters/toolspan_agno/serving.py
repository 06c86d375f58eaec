"""The built agent inside AgentOS."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from agno.os import AgentOS
from agno.os.settings import AgnoAPISettings
from fastapi import FastAPI
from fastapi.responses import JSONResponse

from toolspan import ToolspanError
from toolspan.adapter import AsgiApp, Plan, Receive, Scope, Send, new_id
from toolspan_agno.agent import AppAgent
from toolspan_agno.database import Record


def agent_os(agent: AppAgent) -> FastAPI:
    """AgentOS with no telemetry, which opens the dependencies at start and drains at the end."""
    runtime = agent.runtime

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await runtime.plan.warm_up()
        yield
        await runtime.drain()

    key = runtime.settings.security_key.get_secret_value() or None
    # AUTHORIZATION_ENABLED in the environment would otherwise switch the key off.
    settings = AgnoAPISettings(os_security_key=key, authorization_enabled=False)
    app = AgentOS(agents=[agent], settings=settings, lifespan=lifespan, telemetry=False).get_app()
    app.add_middleware(_with_readiness, agent=agent)
    return app


def _with_readiness(app: AsgiApp, /, agent: AppAgent) -> AsgiApp:
    """`/ready` tries the lock and the database. Like `/health`, it needs no key."""

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] != "/ready":
            return await app(scope, receive, send)
        assert agent.db is not None
        try:
            async with agent.runtime.lock(probe := new_id()):
                await Record.read(agent.db, probe)
            reply = JSONResponse({"status": "ok"})
        except ToolspanError:
            reply = JSONResponse({"status": "unavailable"}, 503)
        return await reply(scope, receive, send)

    return serve


def worker(rebuild: Callable[[], tuple[Any, Plan]]) -> FastAPI:
    """The same, built anew in a worker process."""
    adapter, plan = rebuild()
    return agent_os(adapter.build(plan))
