"""A call from an agent that the user built with a platform's own API."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from typing import Any

from toolspan.agents.instances import is_enabled
from toolspan.calls.approval import Resolver
from toolspan.calls.dispatch import dispatch, unavailable
from toolspan.context.context import Context
from toolspan.context.host import Speech
from toolspan.context.session import LiveSession
from toolspan.context.threads import watch
from toolspan.tools.choices import current_values
from toolspan.tools.tool import Tool
from toolspan.types.calls import FunctionCall, Media, Outcome

log = logging.getLogger("toolspan")

_NO_HANDOFF = "The tool ran, but an exported tool cannot hand off. Run it in a toolspan App."

_running: set[asyncio.Future[Any]] = set()


def offers_exported(tool: Tool, session: LiveSession, *, agent: Any = None) -> bool:
    """Whether `enabled=` lets the model see a tool, for a host that asks before each step."""
    return is_enabled(tool, Context(session, agent=agent))


def shown_exported(tool: Tool, session: LiveSession, *, agent: Any = None) -> Tool:
    """The tool with the values that its `Choices` allow now, for such a host."""
    if not tool.has_choices:
        return tool
    choices = tool.signature.arguments.choices
    return tool.showing(current_values(choices, Context(session, agent=agent)))


def start_to_finish(call: Coroutine[Any, Any, Outcome]) -> asyncio.Future[Outcome]:
    """Start a call that runs to its end even if the host cancels the wait for it."""
    return asyncio.shield(watch(asyncio.create_task(call), _running))


async def call_exported(
    tool: Tool,
    call: FunctionCall,
    session: LiveSession,
    *,
    agent: Any = None,
    native: Any = None,
    speech: Speech | None = None,
    media: Sequence[Media] = (),
    idempotency_key: str | None = None,
    resolver: Resolver | None = None,
    is_userdata_fixed: bool = False,
) -> Outcome:
    """Run one exported tool. The session holds the host's own state as its userdata.

    `is_userdata_fixed` says that the host cannot take another object in place of that one.
    """
    ctx = Context(
        session,
        call,
        agent=agent,
        native=native,
        speech=speech,
        media=media,
        idempotency_key=idempotency_key,
    )
    if not is_enabled(tool, ctx):
        return unavailable(tool.name)
    userdata = session.userdata if is_userdata_fixed else None
    outcome = await dispatch(tool, ctx, resolver=resolver)
    if is_userdata_fixed and session.userdata is not userdata:
        log.error("Tool %s replaced ctx.userdata, which is lost. Change it in place.", tool.name)
    if outcome.handoff is not None:
        log.error("Tool %s: %s", tool.name, _NO_HANDOFF)
        return Outcome(_NO_HANDOFF, is_error=True)
    return outcome
