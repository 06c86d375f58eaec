"""toolspan's tools inside an agent that was built with LiveKit's own API."""

from typing import Any
from weakref import WeakKeyDictionary

from livekit.agents import AgentSession, RunContext, function_tool, get_job_context, llm

from toolspan import Outcome, Tool, ToolFlag
from toolspan.adapter import Caller, FunctionCall, Host, LiveSession, call_exported
from toolspan.adapter.helpers import new_id
from toolspan.adapter.schema import Dialect
from toolspan_livekit import CAPABILITIES
from toolspan_livekit.host import NativeSpeech, SessionHost
from toolspan_livekit.phone import Phone

_NO_CONTEXT: Any = None  # LiveKit supplies no context to a parameter that is typed as optional.

_callers: WeakKeyDictionary[AgentSession[Any], Caller] = WeakKeyDictionary()


class _ExportHost(SessionHost):
    capabilities = CAPABILITIES._replace(
        handoff="absent",
        media="absent",
        speak_up="absent",
        idle="absent",
        history_limit="absent",
        live_state="absent",  # Each call has a new session, which is never told of the end.
    )


def exported(tool: Tool, dialect: Dialect) -> llm.RawFunctionTool[..., Any]:
    """One tool for a native `Agent(tools=...)`."""

    async def run(raw_arguments: dict, context: RunContext = _NO_CONTEXT) -> Any:  # type: ignore[type-arg]
        outcome = await _call(tool, raw_arguments, context)
        if outcome.is_error:
            raise llm.ToolError(outcome.text)
        if outcome.reply:
            return outcome.text
        return llm.ToolResult(outcome.text, reply_required=False) if outcome.text else None

    withheld = ToolFlag.IGNORE_ON_ENTER in tool.flags
    flags = llm.ToolFlag.IGNORE_ON_ENTER if withheld else llm.ToolFlag.NONE
    return function_tool(run, raw_schema=tool.definition(dialect), flags=flags)


async def _call(tool: Tool, arguments: dict[str, Any], context: RunContext[Any] | None) -> Outcome:
    if context is None:  # `execute_function_call`, outside any session.
        alone = LiveSession(Caller(new_id()), Host(), {})
        alone.backend = SessionHost.backend
        return await call_exported(tool, FunctionCall("", tool.name, arguments), alone)
    native = context.session
    host = _ExportHost(native, _phone(native))
    if native not in _callers:
        _callers[native] = host.phone.caller()
    userdata = _userdata(native)
    session = host.live = LiveSession(_callers[native], host, userdata)
    outcome = await call_exported(
        tool,
        FunctionCall(context.function_call.call_id, tool.name, arguments),
        session,
        agent=native.current_agent,
        native=context,
        speech=NativeSpeech(context, host),
    )
    if session.userdata is not userdata:
        native.userdata = session.userdata
    return outcome


def _phone(session: AgentSession[Any]) -> Phone:
    try:
        participant = session.room_io.linked_participant
    except RuntimeError:  # It was started with no room.
        participant = None
    return Phone(get_job_context(required=False), participant)


def _userdata(session: AgentSession[Any]) -> Any:
    try:
        return session.userdata
    except ValueError:  # It was given none.
        session.userdata = {}
        return session.userdata
