"""Tells core when somebody is busy on the line. Core keeps the time of each silence."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from livekit import agents

from toolspan.adapter import Conversation
from toolspan_livekit.host import SessionHost
from toolspan_livekit.takeover import Takeover


class SilenceWatcher:
    """Any event of either side makes the line busy, until the session is idle again.

    The states alone would not do: a caller who pauses in mid-sentence is `listening`, while
    LiveKit still waits for the rest.
    """

    def __init__(self, host: SessionHost, conversation: Conversation, takeover: Takeover) -> None:
        self._host, self._conversation, self._takeover = host, conversation, takeover
        self._silence = conversation.silence
        self._waiting: set[asyncio.Future[Any]] = set()
        self._has_activity = False
        host.listen("user_state_changed", self._on_user_state)
        host.listen("user_input_transcribed", self._on_transcript)
        host.listen("agent_state_changed", self.note_activity)
        host.listen("speech_created", self.note_activity)

    def _on_user_state(self, event: agents.UserStateChangedEvent) -> None:
        if "speaking" in (event.old_state, event.new_state):  # Going `away` is no activity.
            self.note_activity()
            self._silence.set_busy("caller", event.new_state == "speaking")

    def _on_transcript(self, event: agents.UserInputTranscribedEvent) -> None:
        if event.transcript:  # Voice detection can miss a quiet caller.
            self.note_activity()

    def note_tool(self, running: asyncio.Future[Any]) -> None:
        """A tool outlives an interrupted turn, and the caller may be waiting for it."""

        def finished(_: object) -> None:
            self.note_activity()
            self._silence.set_busy(running, False)

        self._silence.set_busy(running, True)
        running.add_done_callback(finished)

    def note_activity(self, event: object = None) -> None:
        """Something has begun, and the line is busy until all that follows from it is over."""
        if not self._has_activity:
            self._has_activity = True
            self._silence.set_busy("session", True)
            self._host.live.watch(asyncio.create_task(self._until_silent()), self._waiting)

    async def _until_silent(self) -> None:
        while True:
            await self._host.until_quiet()
            await self._takeover.until_idle()
            if self._host.is_quiet:
                break
        self._has_activity = False
        self._silence.set_busy("session", False)

    async def speak_up(self, instructions: str, refresh: Callable[[], Awaitable[None]]) -> None:
        """Have the agent take a turn, once `refresh` has given it what is new."""
        host = self._host
        await self._conversation.catch_up()
        await refresh()
        is_taken = self._silence.is_caller_speaking or host.playing() or self._takeover.task
        if not (is_taken or host.hung_up.done()):
            reply = host.session.generate_reply(instructions=instructions or agents.NOT_GIVEN)
            await host.track(reply)
