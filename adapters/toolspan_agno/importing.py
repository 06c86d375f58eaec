"""Agno's functions, toolkits and context providers as toolspan's tools."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from operator import attrgetter
from typing import Any, get_type_hints

from agno.context.provider import ContextProvider
from agno.exceptions import AgentRunException
from agno.run import RunContext
from agno.run.agent import RunContentEvent
from agno.run.base import BaseRunOutputEvent
from agno.tools import Toolkit
from agno.tools.function import Function, get_entrypoint_docstring
from agno.tools.function import ToolResult as AgnoResult

from toolspan import DefinitionError, Tool, ToolError, ToolResult
from toolspan.adapter.helpers import in_thread
from toolspan_agno.export import ExportedFunction
from toolspan_agno.messages import MEDIA_KINDS, from_agno, to_agno
from toolspan_agno.private import APPROVAL_MARK, HIDDEN_MARK

Connect = Callable[[], dict[str, Any]]

_CONTEXTS = {"RunContext": "run_context", "Agent": "agent", "Team": "team", "FunctionCall": "fc"}
# Each option that only Agno's own loop can keep, and what to do instead.
_REFUSED = {
    **dict.fromkeys(
        ("pre_hook", "post_hook", "tool_hooks", "prepare_confirmation"),
        "Move the hook to App(middleware=[...]).",
    ),
    "cache_results": "Remove it, and cache in the function or in App(middleware=[...]).",
    "skip_other_tool_calls": "Remove it, and refuse the other calls in App(middleware=[...]).",
}
_SESSION = "_toolspan_session"  # The keyword by which a tool with `show_result` gets its session.
_WRAPPING_MODULES = ("agno.tools.decorator", "agno.tools.function", "pydantic.")


def import_tools(source: Any) -> list[Tool] | None:
    """The tools in one of Agno's objects, or None if it is not a kind that holds any."""
    if isinstance(source, Function):
        return [_imported(source)]
    if isinstance(source, Toolkit):
        return _from_toolkit(source)
    if isinstance(source, ContextProvider):
        held = source.get_tools()
        return [tool for each in held for tool in import_tools(each) or [_from_callable(each)]]
    if mark := getattr(source, APPROVAL_MARK, None):
        return [_from_callable(source, requires_confirmation=True, approval_type=mark)]
    return None


def _from_callable(source: Any, **options: Any) -> Tool:
    return _imported(Function(name=source.__name__, entrypoint=source, **options))


def _from_toolkit(toolkit: Toolkit) -> list[Tool]:
    functions = toolkit.get_async_functions()
    if inspect.getmembers_static(toolkit, lambda each: isinstance(each, Tool)):
        raise DefinitionError(
            f"The toolkit {toolkit.name!r} is Agno's, which cannot hold toolspan's tools. Make it "
            "a toolspan Toolset."
        )
    if not functions and toolkit.include_tools is None and not toolkit.exclude_tools:
        raise DefinitionError(f"The toolkit {toolkit.name!r} has no tools. Connect or enable some.")
    connect = cache(partial(_connect, toolkit)) if toolkit.requires_connect else None
    return [
        _imported(function, toolkit, connect)
        for name, function in functions.items()
        if toolkit.include_tools is None or name in toolkit.include_tools
    ]


def _connect(toolkit: Toolkit) -> dict[str, Any]:
    """Connect it, and give what that has set. Every conversation's copy uses that connection."""
    before = dict(vars(toolkit))
    toolkit.connect()
    return {k: v for k, v in vars(toolkit).items() if v is not before.get(k, ...)}


def _imported(function: Function, toolkit: Any = None, connect: Connect | None = None) -> Tool:
    if isinstance(function, ExportedFunction):
        exported: Tool = function.tool
        return exported
    if function.entrypoint is None:
        raise DefinitionError(f"Tool {function.name!r} has no entrypoint. Give it one.")
    _refuse_options(function)
    original = _original(function.entrypoint)
    if isinstance(owner := getattr(original, "__self__", None), Toolkit):
        toolkit = owner
    body = _adapted(original, toolkit, connect, function.stop_after_tool_call)
    parameters = inspect.signature(body).parameters
    roles = _roles(body)
    injected: dict[str, Any] = {name: partial(_supply, role) for name, role in roles.items()}
    for name in getattr(function.entrypoint, HIDDEN_MARK, ()):
        injected[name] = partial(lambda default, ctx: default, parameters[name].default)
    asked = function.user_input_fields or [name for name in parameters if name not in injected]
    if function.show_result:
        injected[_SESSION] = attrgetter("session")
    options: dict[str, Any] = {
        "name": function.name,
        "description": _own_description(function, original),
        "requires_confirmation": bool(function.requires_confirmation),
        "requires_user_input": asked if function.requires_user_input else (),
        "external_execution": bool(function.external_execution),
    }
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    if takes_any and function.parameters.get("properties", {}).keys() - parameters.keys():
        tool = Tool.from_schema(_by_keywords(body, injected), function.parameters, **options)
    else:
        tool = Tool(body, **options)
        tool.injected = injected
    tool.toolkit = toolkit
    tool.instructions = [
        str(each.instructions)
        for each in (function, toolkit)
        if getattr(each, "add_instructions", False) and each.instructions
    ]
    for name, role in roles.items():
        if role not in MEDIA_KINDS and parameters[name].default is inspect.Parameter.empty:
            change = f"Change its parameter `{name}` to `ctx: toolspan.RunContext`."
            tool.platform = ("agno", change)
    return tool


def _refuse_options(function: Function) -> None:
    for option, fix in _REFUSED.items():
        if getattr(function, option, None):
            raise DefinitionError(f"Tool {function.name!r} has {option}, which needs Agno. {fix}")
    if function.approval_type == "audit":
        raise DefinitionError(
            f"Tool {function.name!r} asks for an audit record, which only Agno's own loop writes. "
            "Remove @approval, and record the answer in the app's resolver."
        )


def _own_description(function: Function, original: Callable[..., Any]) -> str | None:
    """The description, unless Agno took it from the docstring, as its reading loses lines."""
    is_derived = function.description == get_entrypoint_docstring(original)
    return None if is_derived else function.description or None


def _original(entrypoint: Any) -> Any:
    """The function without Agno's validation and logging, but with its own decorators."""

    def is_own(function: Any) -> bool:
        module = getattr(function, "__globals__", {}).get("__name__", "")
        return inspect.ismethod(function) or not module.startswith(_WRAPPING_MODULES)

    return inspect.unwrap(entrypoint, stop=is_own)


def _roles(body: Callable[..., Any]) -> dict[str, str]:
    """The parameters that Agno would fill, and with what."""
    hints, roles = {}, {}
    with suppress(NameError, TypeError):
        hints = get_type_hints(body)
    for name, parameter in inspect.signature(body).parameters.items():
        hint = hints.get(name, parameter.annotation)
        # The classes of Agno that it names. Unresolved text can only be judged by its words.
        pattern = r"\w+" if isinstance(hint, str) else r"\bagno\.[\w.]*\.(\w+)"
        named = set(re.findall(pattern, str(hint)))
        if name in (*MEDIA_KINDS, *_CONTEXTS.values()) and (
            hint in (parameter.empty, Any) or named & {"Image", "Video", "Audio", "File"}
        ):
            roles[name] = name
        elif contexts := named & _CONTEXTS.keys():
            roles[name] = _CONTEXTS[min(contexts)]
    return roles


def _supply(role: str, ctx: Any) -> Any:
    if role in MEDIA_KINDS:
        return to_agno(ctx.media).get(role)
    if not isinstance(ctx.native, RunContext):
        return None
    host = ctx.session.host  # With `export_tools`, the state is the user's own agent's.
    context = getattr(host, "private_context", ctx.native)
    return {"run_context": context, "agent": host.agent}.get(role)


def takes_context(tool: Tool) -> bool:
    """Whether it is an imported tool that is given Agno's context."""
    return any(getattr(each, "args", ()) == ("run_context",) for each in tool.injected.values())


def _by_keywords(body: Callable[..., Any], injected: dict[str, Any]) -> Callable[..., Any]:
    def call(ctx: Any, arguments: dict[str, Any]) -> Any:
        return body(**arguments | {name: supply(ctx) for name, supply in injected.items()})

    call.__doc__ = body.__doc__
    return call


def _adapted(
    function: Any, toolkit: Any, connect: Connect | None, stops: bool
) -> Callable[..., Any]:
    """The function, with Agno's results and exceptions turned into toolspan's."""

    @wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        session = kwargs.pop(_SESSION, None)
        try:
            if connect:
                vars(toolkit).update(await in_thread(connect))
            if inspect.iscoroutinefunction(function):
                value = await function(*args, **kwargs)
            else:
                value = await in_thread(function, *args, **kwargs)
            if inspect.isasyncgen(value):
                value = "".join([_text_of(piece) async for piece in value])
            elif inspect.isgenerator(value):
                value = await in_thread("".join, map(_text_of, value))
        except AgentRunException as error:
            if error.stop_execution:
                return ToolResult(_with_messages(error), reply=False)
            raise ToolError(_with_messages(error)) from error
        if isinstance(value, AgnoResult):
            value = _from_result(value)
        if not (stops or session):
            return value
        result = value if isinstance(value, ToolResult) else ToolResult(value)
        if session and result.value is not None:
            if not session.can("say"):  # Then only the model can pass the result on.
                return result
            session.say(str(result.value))
        return result._replace(reply=result.reply and not stops)

    return call


def _from_result(result: AgnoResult) -> ToolResult:
    if getattr(result, "is_error", False):
        raise ToolError(result.content)
    media = [
        from_agno(m, k) for name, k in MEDIA_KINDS.items() for m in getattr(result, name) or ()
    ]
    return ToolResult(result.content, media)


def _with_messages(error: AgentRunException) -> str:
    """Agno would add the exception's messages to the history. Here they go with its text."""
    messages = [error.user_message, error.agent_message, *(error.messages or ())]
    texts = [
        each.get("content") if isinstance(each, dict) else getattr(each, "content", each)
        for each in messages
    ]
    return "\n".join(map(str, filter(None, [str(error), *texts])))


def _text_of(piece: Any) -> str:
    """A context provider streams all of its own agent's events."""
    if isinstance(piece, RunContentEvent):
        return str(piece.content or "")
    return "" if isinstance(piece, BaseRunOutputEvent) else str(piece)
