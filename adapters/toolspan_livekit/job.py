"""What a job process runs: one call, from the caller's arrival until the hooks are over."""

import asyncio
import dataclasses
import pickle
import pkgutil
from typing import Any

from livekit.agents import (
    AgentServer,
    AgentSession,
    CloseEvent,
    CloseReason,
    JobContext,
    JobProcess,
)
from livekit.agents.voice.room_io import RoomOptions

from toolspan.adapter import Ended, Plan
from toolspan.adapter.model import tls_context
from toolspan.adapter.serving import import_name
from toolspan_livekit.calls import native_tool
from toolspan_livekit.phone import Phone
from toolspan_livekit.runtime import Runtime
from toolspan_livekit.session import is_provided_elsewhere
from toolspan_livekit.settings import LiveKitSettings, instantiate


class Jobs:
    """Answers calls in a job process. It is pickled as an import name, and built again there."""

    def __init__(
        self, plan: Plan, settings: LiveKitSettings, server: AgentServer | None = None
    ) -> None:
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
        room = instantiate(self.settings.room_options)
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
            audio_input=bool(session.stt) or is_provided_elsewhere(self.plan, "stt", session.llm),
            audio_output=bool(session.tts) or is_provided_elsewhere(self.plan, "tts", session.llm),
        )


def _wanted(room: RoomOptions | None) -> dict[str, Any]:
    """Who may be the caller, as arguments for `wait_for_participant`."""
    given = {"identity": room.participant_identity, "kind": room.participant_kinds} if room else {}
    return {key: value for key, value in given.items() if value}


def _rebuilt(pickled: bytes) -> Jobs:
    adapter, plan = pickle.loads(pickled)()
    return Jobs(plan, adapter.settings)


def _imported(name: str) -> Jobs:
    jobs: Jobs = pkgutil.resolve_name(name).jobs
    return jobs
