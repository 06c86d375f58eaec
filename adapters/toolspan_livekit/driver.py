"""`app.chat`: the caller's side of a session that has no room and no audio."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Sequence
from typing import Any

from livekit.agents import llm
from livekit.agents.voice.io import TextOutput

from toolspan import Media
from toolspan.adapter import Caller, Conversation, Emit, Ended, PageEvent, Spoke
from toolspan_livekit.agent import NativeAgent
from toolspan_livekit.job import Jobs
from toolspan_livekit.media import user_message
from toolspan_livekit.phone import Phone
from toolspan_livekit.runtime import Runtime


class _Transcript(TextOutput):
    def __init__(self, emit: Emit) -> None:
        super().__init__(label="toolspan.chat", next_in_chain=None)
        self._emit = emit

    async def capture_text(self, text: str) -> None:
        self._emit(Spoke(text, final=False))

    def flush(self) -> None:
        self._emit(Spoke(""))


class _PretendPhone(Phone):
    """Stands in for LiveKit's server. A caller with a number is on a SIP call."""

    def __init__(self, caller: Caller, emit: Emit) -> None:
        super().__init__(None, None)
        self._number = caller.number
        self._emit = emit

    @property
    def can_transfer(self) -> bool:
        return self._number is not None

    async def transfer(self, number: str) -> None:
        pass

    def can_brief(self, voice: object) -> bool:
        return self.can_transfer

    async def warm_transfer(self, number: str, briefing: str, voice: object) -> None:
        pass

    async def send_event(self, text: str) -> None:
        self._emit(PageEvent(**json.loads(text)))

    async def hang_up(self, how: Ended) -> None:
        self._emit(how)


class LiveKitDriver:
    """Types to the session, as a room's text input does."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @property
    def conversation(self) -> Conversation:
        return self._runtime.conversation

    async def send(self, text: str, media: Sequence[Media]) -> None:
        await self.listen()
        line: Any = user_message(text, media)  # `run` passes a message on as it does a string.
        try:
            await self._runtime.session.run(user_input=line)
        except llm.RealtimeError:
            pass  # It has been reported.
        except RuntimeError:
            if not self._runtime.hung_up.done():  # LiveKit may close a session in mid-turn.
                raise
        await self.listen()

    async def wait(self) -> None:
        await self.listen()
        await self.conversation.silence.skip()
        await self.listen()

    async def interrupt(self) -> None:
        with contextlib.suppress(RuntimeError):  # The speech disallows it.
            self._runtime.session.interrupt()

    async def listen(self) -> None:
        """Wait until the agent's turn is over, and with it the call if the agent hung up."""
        runtime = self._runtime
        if not isinstance(runtime.session.current_agent, NativeAgent):
            return  # An `AgentTask` waits for the caller, and the turn that began it stays open.
        await runtime.until_quiet()
        await self.conversation.lines.until_handled()
        await runtime.until_quiet()  # The hook may have sent an event.
        if runtime.ending:
            await asyncio.shield(runtime.ending)
            if runtime.live.ending:
                await runtime.close()


@contextlib.asynccontextmanager
async def connect(jobs: Jobs, caller: Caller, emit: Emit) -> AsyncIterator[LiveKitDriver]:
    """One conversation, from the end of its greeting."""
    runtime = Runtime(jobs.plan, jobs.settings, _PretendPhone(caller, emit))
    runtime.session.output.transcription = _Transcript(emit)
    driver = LiveKitDriver(runtime)
    try:
        await runtime.start(caller, record=False, capture_run=True)
        await driver.listen()
        yield driver
    finally:
        await runtime.close()
