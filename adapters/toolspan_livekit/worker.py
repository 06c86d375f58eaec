"""The `AgentServer`, and what its job processes run."""

import asyncio
import contextlib
import dataclasses
import logging
import pickle
import pkgutil
import signal
import threading
from typing import Any

from livekit import api
from livekit.agents import (
    NOT_GIVEN,
    AgentServer,
    AgentSession,
    CloseEvent,
    CloseReason,
    JobContext,
    JobProcess,
    NotGivenOr,
)
from livekit.agents.voice.room_io import RoomOptions
from pydantic import SecretStr

from toolspan.adapter import Ended, Plan
from toolspan.adapter.model import tls_context
from toolspan.adapter.serving import exit_after, import_name, seconds_for_calls
from toolspan_livekit.calls import native_tool
from toolspan_livekit.phone import Phone, hang_up_if_alone
from toolspan_livekit.private import drain_timeout
from toolspan_livekit.runtime import Runtime
from toolspan_livekit.session import uses
from toolspan_livekit.settings import LiveKitSettings, made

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


class Jobs:
    """The app as a job process has it. It travels there by name, and is built again."""

    def __init__(self, plan: Plan, settings: LiveKitSettings, server: Server | None = None) -> None:
        self.plan = plan
        self.settings = settings
        self._server = server

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _rebuilt, (pickle.dumps(self.plan.rebuild),)
        except (pickle.PicklingError, TypeError, AttributeError):
            what = "a server whose settings hold live objects"
            return _imported, (import_name(self._server, what),)

    def prewarm(self, process: JobProcess) -> None:
        """Do before the call what would otherwise delay its greeting."""
        tls_context()
        for declared in self.plan.agents.values():
            declared.table.tools.translated(native_tool, self.settings.tool_schema)

    async def run(self, job: JobContext) -> None:
        """Answer one call."""
        participant, options = None, {}
        room = made(self.settings.room_options)
        await self.plan.warm_up()
        if not job.is_fake_job():  # LiveKit's console and tests bring their own audio.
            participant = await job.wait_for_participant(**_wanted(room))
        phone = Phone(job, participant, self.settings.sip_trunk_id)
        runtime = Runtime(self.plan, self.settings, phone)
        if participant:
            room = room or self._default_room(runtime.session)
            room = dataclasses.replace(room, participant_identity=participant.identity)
            options = {"room": job.room, "room_options": room}

        hanging_up: list[asyncio.Task[None]] = []

        def on_close(event: CloseEvent) -> None:
            if event.reason is CloseReason.ERROR:  # LiveKit would leave the caller in silence.
                how = runtime.live.ending or Ended()
                hanging_up.append(asyncio.create_task(phone.hang_up(how)))
            # After a warm transfer the job stays, to close the room when either person leaves.
            if not phone.is_joined:
                job.shutdown(event.reason.value)

        async def finish() -> None:
            await asyncio.gather(*hanging_up, runtime.close())
            await self.plan.drain()

        job.add_shutdown_callback(finish)
        runtime.session.on("close", on_close)
        await runtime.start(phone.caller(), record=self.settings.record, **options)

    def _default_room(self, session: AgentSession[Any]) -> RoomOptions:
        return RoomOptions(
            audio_input=bool(session.stt) or uses(self.plan, "stt", session.llm),
            audio_output=bool(session.tts) or uses(self.plan, "tts", session.llm),
        )


def _wanted(room: RoomOptions | None) -> dict[str, Any]:
    """Who may be the caller, as arguments for `wait_for_participant`."""
    given = {"identity": room.participant_identity, "kind": room.participant_kinds} if room else {}
    return {key: value for key, value in given.items() if value}


def _rebuilt(pickled: bytes) -> Jobs:
    adapter, plan = pickle.loads(pickled)()
    return Jobs(plan, adapter.settings)


def _imported(name: str) -> Jobs:
    server: Server = pkgutil.resolve_name(name)
    return server.jobs


def _revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None
