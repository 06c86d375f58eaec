"""A handoff: the last agent's farewell, and then a new native agent in its place."""

from typing import TYPE_CHECKING

from toolspan.adapter import Settled
from toolspan_livekit.history import limit_at_handoff, limited
from toolspan_livekit.host import NativeSpeech

if TYPE_CHECKING:
    from toolspan_livekit.runtime import Runtime


async def hand_off(runtime: "Runtime", speech: NativeSpeech) -> bool:
    """Carry out the handoff that a tool returned. Returns whether the next agent speaks."""
    await runtime.takeover.until_idle()
    interrupted = speech.interrupted
    is_undisturbed = not (interrupted or runtime.takeover.owes_answer or runtime.hung_up.done())
    if is_undisturbed and await runtime.conversation.settle() is Settled.FAREWELL:
        await runtime.track(farewell := runtime.session.generate_reply(tool_choice="none"))
        interrupted = farewell.interrupted
    await runtime.conversation.catch_up()
    return not interrupted or runtime.is_realtime  # LiveKit may have dropped its own reply.


async def replace_agent(runtime: "Runtime") -> None:
    """Give the session a native agent for core's active agent."""
    await runtime.takeover.until_idle()
    if runtime.hung_up.done():
        return
    limit = limit_at_handoff(runtime.conversation, runtime.session.history)
    try:
        runtime.agent = runtime.prompts.native_agent(runtime.conversation, runtime)
    except Exception as error:  # The last native agent can go on in its place.
        runtime.conversation.report(error)
        await runtime.agent.set_history(limited(runtime.session.history, limit))
    else:
        await runtime.agent.take_over(runtime, limit)
