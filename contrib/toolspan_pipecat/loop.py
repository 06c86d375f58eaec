"""One conversation, as frames."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from functools import partial
from typing import Literal

from pipecat.frames import frames
from pipecat.services.settings import TTSSettings

from toolspan import Media, Outcome
from toolspan.adapter import Ended, FunctionCall, Plan, Speech, ToolLoop, View
from toolspan.adapter.actions import Action, Say
from toolspan.adapter.model import ChatMessage
from toolspan_pipecat import CAPABILITIES
from toolspan_pipecat.actions import frame_for
from toolspan_pipecat.model import ModelService


class PipelineSpeech(Speech):
    def __init__(self, loop: "PipecatLoop") -> None:
        super().__init__()
        self._pipecat_loop = loop

    async def until_played(self) -> None:
        await self._pipecat_loop.until_played()


class PipecatLoop(ToolLoop):
    """Core speaks without awaiting, so frames wait in an outbox that keeps their order."""

    capabilities = CAPABILITIES
    native_actions = (frames.Frame,)
    uses_model_client = True

    def __init__(self, plan: Plan, service: ModelService) -> None:
        super().__init__(plan, service.toolspan_settings)
        self.service = service
        self.outbox: asyncio.Queue[Callable[[], Awaitable[None]]] = asyncio.Queue()
        self.is_ending = asyncio.Event()
        self.uninterruptible: set[str] = set()
        """The lines that were said with `interruptible=False`."""
        self._services = {service.model: service}
        self._voiced_agent = ""
        self._in_reply = False

    @property
    def native_context(self) -> ModelService:
        return self.service

    async def deliver(self) -> None:
        """Empty the outbox, for as long as the pipeline runs."""
        while True:
            await (await self.outbox.get())()
            self.outbox.task_done()

    def _push(self, frame: frames.Frame) -> None:
        self.outbox.put_nowait(partial(self.service.push_frame, frame))

    def _broadcast(self, kind: type[frames.Frame], **fields: object) -> None:
        self.outbox.put_nowait(partial(self.service.broadcast_frame, kind, **fields))

    def _use_agents_voice(self) -> None:
        if self._voiced_agent != self.conversation.agent:
            self._voiced_agent = self.conversation.agent
            if voice := self.conversation.options:
                self._push(frames.TTSUpdateSettingsFrame(delta=TTSSettings(**voice)))

    def speak(self, text: str, final: bool) -> None:
        """Push the model's words. The text of a `say` goes through `perform` instead."""
        self._use_agents_voice()
        if final:
            self._in_reply = False
            self._push(frames.LLMFullResponseEndFrame())
        elif not (self.speech and self.speech.interrupted):
            if not self._in_reply:
                self._push(frames.LLMFullResponseStartFrame())
            self._in_reply = True
            self._push(frames.LLMTextFrame(text))

    def perform(self, action: Action) -> Awaitable[object] | None:
        if (frame := frame_for(action)) is None:
            return super().perform(action)
        if isinstance(action, Say):
            self._use_agents_voice()
            if not action.interruptible:
                self.uninterruptible.add(action.text)
        self._push(frame)
        return self.until_played() if isinstance(action, Say) and not action.is_filler else None

    def new_speech(self) -> Speech:
        return PipelineSpeech(self)

    async def until_played(self) -> None:
        """Wait until the queued audio has played, or the pipeline is ending."""
        await self.outbox.join()
        # `flush_pipeline` never returns after an EndFrame.
        racers = [self.service.pipeline_worker.flush_pipeline(), self.is_ending.wait()]
        tasks = list(map(asyncio.ensure_future, racers))
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()

    async def hang_up(self, how: Ended) -> None:
        await self.service.pipeline_worker.stop_when_done()  # type: ignore[no-untyped-call]

    def stream(
        self, view: View, messages: list[ChatMessage]
    ) -> AsyncGenerator[str | FunctionCall, None]:
        model = view.model or self.service.model
        if model not in self._services:
            self._services[model] = ModelService(model, self.settings, self.service.model_client)
        return self._services[model].reply(view)

    def execute(
        self, call: FunctionCall, speech: Speech, media: Sequence[Media]
    ) -> Awaitable[Outcome]:
        """Announce the call as Pipecat would, for idle timers, mute strategies and clients."""
        arguments = call.parsed_arguments()
        about = {"function_name": call.name, "tool_call_id": call.id, "arguments": arguments}
        started = frames.FunctionCallFromLLM(call.name, call.id, arguments, None)
        self._broadcast(frames.FunctionCallsStartedFrame, function_calls=[started])
        self._broadcast(frames.FunctionCallInProgressFrame, **about, cancel_on_interruption=True)
        running = self.conversation.call(call, native=self.service, speech=speech, media=media)

        async def finish() -> Outcome:
            outcome = await running
            kind = frames.FunctionCallResultFrame
            self._broadcast(kind, **about, result=outcome.text, run_llm=False)
            return outcome

        return finish()

    async def close(self, reason: Literal["idle", "error"] | None = None) -> None:
        self.is_ending.set()
        await super().close(reason)
