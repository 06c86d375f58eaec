"""Serving over streamable HTTP: who may connect, and how the server stops."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.responses import JSONResponse

from toolspan.adapter import Plan
from toolspan.adapter.serving import PROBES, BearerGuard, LoopbackGuard, lifespan
from toolspan_mcp.server.settings import MCPSettings


def http_options(settings: MCPSettings) -> dict[str, Any]:
    """Arguments for the SDK's `streamable_http_app`."""
    return {
        "json_response": True,  # SIGTERM cuts event streams, which would lose results.
        "max_sessions": settings.max_sessions,
        "session_idle_timeout": settings.session_idle_timeout,
        # `LoopbackGuard` does this job, by the same settings as on every backend.
        "transport_security": TransportSecuritySettings(enable_dns_rebinding_protection=False),
    }


def guard(app: Starlette, plan: Plan, settings: MCPSettings) -> Starlette:
    """Add the guards, the probes and the app's start and end."""
    sessions = app.router.lifespan_context

    @asynccontextmanager
    async def start_and_stop(app: Starlette) -> AsyncIterator[None]:
        async with lifespan(plan, settings.drain_timeout), sessions(app):
            yield

    app.router.lifespan_context = start_and_stop
    for path in PROBES:
        app.add_route(path, lambda request: JSONResponse({"status": "ok"}))
    if settings.token:
        app.add_middleware(BearerGuard, settings.token.get_secret_value())
    app.add_middleware(LoopbackGuard, settings, authenticated=bool(settings.token))
    return app
