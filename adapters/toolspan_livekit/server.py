"""The `AgentServer`, which runs in the parent process and gives each call to a job."""

import asyncio
import contextlib
import logging
import signal
import threading
from typing import Any

from livekit import api
from livekit.agents import (
    NOT_GIVEN,
    AgentServer,
    NotGivenOr,
)
from pydantic import SecretStr

from toolspan.adapter import Plan
from toolspan.adapter.serving import exit_after, seconds_for_calls
from toolspan_livekit.job import Jobs
from toolspan_livekit.phone import hang_up_if_alone
from toolspan_livekit.private import drain_timeout
from toolspan_livekit.settings import LiveKitSettings

log = logging.getLogger("toolspan")

HANG_UP_SECONDS = 2.0  # For LiveKit's server to close the rooms of calls that are cut off.
START_SECONDS = 60.0  # For a job process to import the app.
FINISH_SECONDS = 120.0  # For running tools and `on_end`, once the caller has gone.


class Server(AgentServer):
    """A worker that takes each job as one conversation of the app."""

    def __init__(self, plan: Plan, settings: LiveKitSettings) -> None:
        self.jobs = Jobs(plan, settings, self)
        self._deadline: threading.Timer | None = None
        options: dict[str, Any] = {
            "ws_url": settings.url,
            "api_key": _revealed(settings.api_key),
            "api_secret": _revealed(settings.api_secret),
            "host": settings.host,
            "port": settings.port,
            "drain_timeout": settings.drain_timeout,
            "setup_fnc": self.jobs.prewarm,
            "preload_modules": ["toolspan.app", "toolspan.config", "toolspan_livekit.adapter"],
            "initialize_process_timeout": START_SECONDS,
            "shutdown_process_timeout": FINISH_SECONDS,
        }
        super().__init__(**options | settings.server_options)
        self.rtc_session(self.jobs.run, agent_name=settings.agent_name)

    async def drain(self, timeout: NotGivenOr[int | None] = NOT_GIVEN) -> None:
        """Let calls finish. Every command that runs a worker calls this at SIGTERM.

        LiveKit alone would go on to wait for a hung tool, well past `drain_timeout`.
        """
        if timeout is NOT_GIVEN and (seconds := drain_timeout(self)) and not self._deadline:
            self._deadline = exit_after(seconds)
            timeout = max(1, int(seconds_for_calls(seconds)))
        try:
            await super().drain(timeout)
        except TimeoutError:
            await self._hang_up_calls()
            raise

    async def _hang_up_calls(self) -> None:
        """The calls are about to be cut off, which would leave each caller in silence."""
        rooms = [each.job.room.name for each in self.active_jobs if not each.fake_job]
        if not rooms:
            return
        async with api.LiveKitAPI() as server:
            closing = (hang_up_if_alone(server, room) for room in rooms)
            limited = (asyncio.wait_for(each, HANG_UP_SECONDS) for each in closing)
            for error in filter(None, await asyncio.gather(*limited, return_exceptions=True)):
                log.warning("The room of a call that was cut off is still open: %r", error)

    async def aclose(self) -> None:
        await super().aclose()
        if self._deadline:  # The jobs are over, and the program may have more to do.
            self._deadline.cancel()

    async def run_until_signalled(self) -> None:
        """Take jobs until SIGTERM or SIGINT, then let those in progress finish."""
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        running = asyncio.create_task(self.run())
        running.add_done_callback(lambda _: stop.set())
        await stop.wait()
        loop.remove_signal_handler(signal.SIGINT)  # A second Ctrl-C does not wait.
        if not running.done():
            with contextlib.suppress(TimeoutError):
                await self.drain()
        await self.aclose()
        await running


def _revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
