"""A handoff: the last agent's farewell, and then a new native agent in its place."""

from toolspan.adapter import Settled
from toolspan_livekit.agent import Listener
from toolspan_livekit.history import limit_at_handoff, limited
from toolspan_livekit.host import NativeSpeech
from toolspan_livekit.parts import Parts


async def hand_off(parts: Parts, speech: NativeSpeech) -> bool:
    """Carry out the handoff that a tool returned. Returns whether the next agent speaks."""
    await parts.takeover.until_idle()
    interrupted = speech.interrupted
    is_undisturbed = not (interrupted or parts.takeover.owes_answer or parts.hung_up.done())
    if is_undisturbed and await parts.conversation.settle() is Settled.FAREWELL:
        await parts.track(farewell := parts.session.generate_reply(tool_choice="none"))
        interrupted = farewell.interrupted
    await parts.conversation.catch_up()
    return not interrupted or parts.is_realtime  # LiveKit may have dropped its own reply.


async def replace_agent(parts: Parts, listener: Listener) -> None:
    """Give the session a native agent for core's active agent."""
    await parts.takeover.until_idle()
    if parts.hung_up.done():
        return
    limit = limit_at_handoff(parts.conversation, parts.session.history)
    try:
        parts.agent = parts.prompts.native_agent(parts.conversation, listener)
    except Exception as error:  # The last native agent can go on in its place.
        parts.conversation.report(error)
        await parts.agent.set_history(limited(parts.session.history, limit))
    else:
        await parts.agent.take_over(parts, limit)
