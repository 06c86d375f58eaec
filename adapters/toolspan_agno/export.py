"""toolspan's tools as Agno's functions, in a toolkit that serves `run` and `arun`."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from agno.exceptions import AgentRunException
from agno.models.message import Message as AgnoMessage
from agno.run.agent import CustomEvent
from agno.tools import Toolkit
from agno.tools.function import FunctionCall as AgnoCall
from agno.tools.function import ToolResult

from toolspan import Outcome, Tool
from toolspan.adapter import Caller, FunctionCall, Host, LiveSession, Message
from toolspan.adapter.actions import Action, Native, SendEvent
from toolspan.adapter.helpers import call_before_storing, new_id, run_sync
from toolspan.adapter.schema import Dialect
from toolspan.backends import Capabilities
from toolspan_agno.events import NATIVE_ACTIONS, as_event
from toolspan_agno.messages import arguments_of, as_history, attached, calls_in, to_agno
from toolspan_agno.pausing import input_fields
from toolspan_agno.private import CheaplyCopied

log = logging.getLogger("toolspan")

_STRINGS_AGNO_COERCES = {"none": None, "null": None, "true": True, "false": False}


class ExportedFunction(CheaplyCopied):
    """One tool. Its schema is ready, and core validates."""

    tool: Any
    definition: dict[str, Any]

    def process_entrypoint(self, strict: bool = False) -> None:
        if self.user_input_schema:  # Agno writes the answers into these, so each run has its own.
            self.user_input_schema = input_fields(self.tool.requires_user_input)

    def to_dict(self) -> dict[str, Any]:
        return self.definition.copy()

    def parameters_with_nullable_optionals(self) -> Any:
        return self.definition["parameters"]  # What Agno's OpenAI models send.


class ExportedToolkit(Toolkit):
    """Agno picks the sync or the async functions, to suit the run."""

    def __init__(self, tools: Iterable[Tool], dialect: Dialect) -> None:
        super().__init__(name="toolspan")
        for tool in tools:
            self.functions[tool.name] = _function(tool, dialect, _call_sync)
            self.async_functions[tool.name] = _function(tool, dialect, _call)

    def get_async_functions(self) -> dict[str, Any]:
        return self.async_functions

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # AgentOS copies an agent's tools for each request, and these never change.


def _function(tool: Tool, dialect: Dialect, entrypoint: Any) -> ExportedFunction:
    definition = tool.definition(dialect)
    parameters = definition["parameters"]
    # Agno injects its FunctionCall as `fc`, and a tool's parameter of that name would replace it.
    # Hide that parameter from Agno. `_restore` puts its value back.
    if "fc" in parameters.get("properties", ()):
        others = {name: each for name, each in parameters["properties"].items() if name != "fc"}
        parameters = parameters | {"properties": others}
    return ExportedFunction(
        tool=tool,
        definition=definition,
        name=tool.name,
        description=tool.description,
        parameters=parameters,
        strict=definition.get("strict", False),
        entrypoint=entrypoint,
        skip_entrypoint_processing=True,
        requires_confirmation=tool.requires_confirmation or None,
        requires_user_input=bool(tool.requires_user_input) or None,
        user_input_fields=list(tool.requires_user_input) or None,
        user_input_schema=input_fields(tool.requires_user_input),
        external_execution=tool.external_execution or None,
    )


class ExportHost(Host):
    """An agent of the user's own. It carries media and events, and offers no way to speak."""

    capabilities = Capabilities(media="native", events="native")
    backend = "agno"
    native_actions = NATIVE_ACTIONS

    def __init__(self, agent: Any, messages: Sequence[AgnoMessage]) -> None:
        self.agent = agent
        self.events: list[CustomEvent] = []
        self._messages = messages

    def perform(self, action: Action) -> None:
        if isinstance(action, SendEvent | Native):
            self.events.append(as_event(action))

    def history(self) -> Sequence[Message]:
        return as_history(self._messages)


def _call_sync(fc: AgnoCall, **parsed: Any) -> str | ToolResult | Iterator[Any]:
    return run_sync(_call(fc))


async def _call(fc: AgnoCall, **parsed: Any) -> str | ToolResult | Iterator[Any]:
    function = fc.function
    assert isinstance(function, ExportedFunction)
    tool, (context, agent) = function.tool, function.context_and_agent()
    messages = await _messages(context, agent)
    arguments = dict(fc.arguments or {})
    # Agno calls a tool that needs approval only once it has that, with the user's fields added.
    supplied = {n: v for n in tool.requires_user_input if (v := arguments.pop(n, None)) is not None}
    _restore(arguments, _as_written(messages, fc.call_id), tool)
    session = _session(context, host := ExportHost(agent, messages))
    outcome = await call_before_storing(
        tool,
        FunctionCall(fc.call_id or "", tool.name, arguments),
        session,
        agent=agent,
        native=context,
        media=attached(messages),
        resolver=lambda ctx, call: supplied if tool.requires_user_input else True,
    )
    if (
        context
        and isinstance(session.userdata, dict)
        and session.userdata is not context.session_state
    ):
        context.session_state.clear()  # The tool replaced it, but Agno holds on to this one.
        context.session_state.update(session.userdata)
    if host.events and not outcome.media:
        return _with_events(host.events, outcome)
    if host.events:
        log.error("Tool %s: Agno cannot send events beside media, so they were not sent", tool.name)
    if outcome.is_error:
        raise AgentRunException(outcome.text)
    media: dict[str, Any] = to_agno(outcome.media)
    return ToolResult(content=outcome.text, **media) if media else outcome.text


def _with_events(events: list[CustomEvent], outcome: Outcome) -> Iterator[CustomEvent | str]:
    """Agno takes events only from a tool whose result is a generator."""
    yield from events
    if outcome.is_error:
        raise AgentRunException(outcome.text)
    yield outcome.text


def _session(context: Any, host: Host) -> LiveSession:
    if context is None:
        return LiveSession(Caller(new_id()), host, {})
    metadata = dict(context.metadata or {})
    caller = Caller(context.session_id, context.user_id, metadata.pop("caller", None), metadata)
    return LiveSession(caller, host, context.session_state, context.dependencies)


async def _messages(context: Any, agent: Any) -> Sequence[AgnoMessage]:
    if context and context.messages is None and agent.db:  # As after `acontinue_run`.
        run = await agent.aget_run_output(context.run_id, context.session_id)
        return getattr(run, "messages", None) or ()
    return getattr(context, "messages", None) or ()


def _as_written(messages: Sequence[AgnoMessage], call_id: str | None) -> dict[str, Any]:
    """A call's arguments as the model wrote them."""
    calls = (call for message in reversed(messages) for call in calls_in(message))
    return next((arguments_of(call) for call in calls if call.id == call_id), {})


def _restore(arguments: dict[str, Any], written: dict[str, Any], tool: Tool) -> None:
    """Undo what Agno does to arguments, and keep what a hook or an approver changed."""
    for name, value in written.items():
        was_dropped = name == "fc" or name.startswith("_agno_") or name in tool.requires_user_input
        word = value.strip().lower() if isinstance(value, str) else ""
        if was_dropped or (
            word in _STRINGS_AGNO_COERCES
            and arguments.get(name, ...) is _STRINGS_AGNO_COERCES[word]
        ):
            arguments[name] = value
