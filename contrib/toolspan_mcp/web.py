"""Serving over streamable HTTP: who may connect, and how the server stops."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp.server.transport_security import TransportSecuritySettings
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from toolspan.adapter import Plan
from toolspan.adapter.serving import LoopbackGuard, has_bearer
from toolspan_mcp.settings import MCPSettings

_PROBES = ("/health", "/ready")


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
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        await plan.warm_up()
        async with sessions(app):
            yield
        await asyncio.wait_for(plan.drain(), settings.drain_timeout)

    app.router.lifespan_context = lifespan
    for path in _PROBES:
        app.add_route(path, lambda request: JSONResponse({"status": "ok"}))
    if settings.token:
        app.add_middleware(_require_token, token=settings.token.get_secret_value())
    app.add_middleware(LoopbackGuard, settings, authenticated=bool(settings.token))
    return app


def _require_token(app: ASGIApp, token: str) -> ASGIApp:
    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in _PROBES or has_bearer(scope, token):
            await app(scope, receive, send)
        else:
            refusal = JSONResponse({"error": "unauthorized"}, 401, {"WWW-Authenticate": "Bearer"})
            await refusal(scope, receive, send)

    return checked
