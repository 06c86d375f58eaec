"""What `build` gives: Smallest's own app, with safe defaults."""

import logging
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from loguru import logger
from smallestai.atoms.crew import AtomsCrewApp, CrewSession
from smallestai.atoms.crew.server import SessionHandler
from starlette.websockets import WebSocket, WebSocketDisconnect

from toolspan.adapter import Plan
from toolspan.adapter.serving import PROBES, BearerGuard, GracefulShutdown, LoopbackGuard, drain
from toolspan_smallest.node import AgentNode
from toolspan_smallest.private import logging_left_alone
from toolspan_smallest.settings import SmallestSettings

log = logging.getLogger("toolspan")

_NO_HANDSHAKE = (
    "A connection was closed, because it did not begin with a system.init event that this version "
    "of smallestai can read. Set sdk_logs = true to see the cause."
)


class _Sessions(SessionHandler):
    """The SDK counts a session only once it is over, so its probes always report none."""

    def __init__(self, nodes: set[AgentNode]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._nodes = nodes

    @property
    def active_sessions(self) -> int:
        return len(self._nodes)


class CrewApp(AtomsCrewApp):
    """Gives each connection one `AgentNode`.

    Attributes:
        nodes: The calls in progress.
    """

    def __init__(self, plan: Plan, settings: SmallestSettings) -> None:
        (logger.enable if settings.sdk_logs else logger.disable)("smallestai.atoms.crew")
        with logging_left_alone():
            super().__init__(self._serve_call)
        self.plan = plan
        self.settings = settings
        self.nodes: set[AgentNode] = set()
        self.session_handler = _Sessions(self.nodes)
        if settings.token:  # Smallest's own server lets everyone in.
            self.app.add_middleware(BearerGuard, settings.token.get_secret_value(), ["/", *PROBES])
        self.app.add_middleware(LoopbackGuard, settings, authenticated=bool(settings.token))
        self.app.add_middleware(GracefulShutdown, settings.drain_timeout)
        self.app.router.add_event_handler("shutdown", partial(drain, plan, settings.drain_timeout))

    def run(self, **kwargs: Any) -> None:
        """Serve in this process. `kwargs` go to `uvicorn.run`, over the settings."""
        settings = self.settings.model_copy(update={"host": kwargs.get("host", self.settings.host)})
        settings.require_authentication(settings.token, "token")
        defaults = {
            "host": settings.host,
            "port": settings.port,
            "timeout_graceful_shutdown": round(settings.drain_timeout),
            "access_log": False,
            "log_config": None,
            "log_level": None,
        }
        super().run(**defaults | kwargs)

    async def _serve_call(self, session: CrewSession) -> None:
        if not isinstance(session.websocket, WebSocket):  # The SDK's start-up check.
            await self._warm_up()
            return
        if session.session_context is None:
            log.warning(_NO_HANDSHAKE)
            with suppress(RuntimeError, WebSocketDisconnect):  # The client may have gone first.
                await session.websocket.close()
            return
        node = AgentNode(self.plan, self.settings, session)
        await node.open()
        self.nodes.add(node)
        try:
            session.add_node(node)
            await session.start()
            await session.wait_until_complete()  # type: ignore[no-untyped-call]
        finally:
            try:
                with anyio.CancelScope(shield=True):  # A hang-up may cancel this handler.
                    await node.loop.close()
            finally:
                self.nodes.discard(node)

    async def _warm_up(self) -> None:
        try:
            await self.plan.warm_up()
        except Exception:
            log.exception("The dependencies failed to open")
            # `/ready` shows this text to anyone, and the cause may hold a password.
            raise RuntimeError("The dependencies failed to open. See the log.") from None
