"""Every name that LiveKit does not export, and that the adapter needs. A test pins each one."""

import asyncio
from typing import Any

from livekit.agents import AgentServer, AgentSession, RunContext, llm
from livekit.agents.llm.chat_context import Instructions
from livekit.agents.voice import SpeechHandle, generation
from livekit.agents.voice.agent import _set_activity_task_info
from livekit.agents.voice.agent_activity import ActivityClosedError, _SpeechHandleContextVar

__all__ = [
    "ActivityClosedError",
    "adopt_task",
    "current_speech",
    "drain_timeout",
    "hold_run_open",
    "set_instructions",
    "until_authorized",
    "until_scheduled",
]


def current_speech() -> SpeechHandle:
    """The speech that the running `llm_node` writes."""
    return _SpeechHandleContextVar.get()


async def until_scheduled(speech: SpeechHandle) -> None:
    """A reply to a draft transcript is scheduled only if the finished line is the same."""
    await speech._wait_for_scheduled()


async def until_authorized(speech: SpeechHandle) -> None:
    """Wait until this step of a speech may play, which is when LiveKit would run its tools."""
    if len(speech._generations) < speech.num_steps:
        await speech._wait_for_authorization()


def adopt_task(context: RunContext[Any]) -> None:
    """Mark the running task as that call's, since no other task may await an `AgentTask`."""
    if task := asyncio.current_task():
        speech, call = context.speech_handle, context.function_call
        _set_activity_task_info(task, speech_handle=speech, function_call=call, inline_task=True)


def drain_timeout(server: AgentServer) -> int:
    """The setting, or what LiveKit's `--drain-timeout` flag has put in its place."""
    return server._drain_timeout


def hold_run_open(session: AgentSession[Any], work: asyncio.Future[Any]) -> None:
    """Have a `session.run` in progress wait for this work, and so for the speech that it starts."""
    if run := session._global_run_state:
        run._watch_handle(work)


def set_instructions(chat: llm.ChatContext, instructions: str | Instructions) -> None:
    """Replace the system prompt of one request, and keep it where providers can cache it."""
    if instructions:
        generation.update_instructions(chat, instructions=instructions, add_if_missing=True)
        generation.mark_instructions_cache_boundary(chat)
    else:
        generation.remove_instructions(chat)
