"""Agno's functions, toolkits and context providers as toolspan's tools."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from typing import Any, get_type_hints

from agno.context.provider import ContextProvider
from agno.exceptions import AgentRunException
from agno.run import RunContext
from agno.run.agent import RunContentEvent
from agno.run.base import BaseRunOutputEvent
from agno.tools import Toolkit
from agno.tools.function import Function
from agno.tools.function import ToolResult as AgnoResult

from toolspan import DefinitionError, Tool, ToolError, ToolResult
from toolspan.adapter.helpers import in_thread
from toolspan_agno.export import ExportedFunction
from toolspan_agno.internals import APPROVAL_MARK, HIDDEN_MARK
from toolspan_agno.messages import from_agno, to_agno

Connect = Callable[[], dict[str, Any]]

_MEDIA = {"images": "image", "videos": "video", "audios": "audio", "files": "application"}
_CONTEXTS = {"RunContext": "run_context", "Agent": "agent", "Team": "team", "FunctionCall": "fc"}
_HOOKS = ("pre_hook", "post_hook", "tool_hooks", "prepare_confirmation")
_WRAPPING_MODULES = ("agno.tools.decorator", "agno.tools.function", "pydantic.")


def import_tools(source: Any) -> list[Tool] | None:
    """The tools in one of Agno's objects, or None if it is not a kind that holds any."""
    if isinstance(source, Function):
        return [_imported(source)]
    if isinstance(source, Toolkit):
        return _from_toolkit(source)
    if isinstance(source, ContextProvider):
        return [tool for each in source.get_tools() for tool in import_tools(each) or [Tool(each)]]
    if getattr(source, APPROVAL_MARK, None):
        function = Function(name=source.__name__, entrypoint=source, requires_confirmation=True)
        return [_imported(function)]
    return None


def _from_toolkit(toolkit: Toolkit) -> list[Tool]:
    functions = toolkit.get_async_functions()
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
    if any(getattr(function, hook, None) for hook in _HOOKS):
        raise DefinitionError(
            f"Tool {function.name!r} has hooks that only Agno runs. Move them to "
            "App(middleware=[...])."
        )
    original = _original(function.entrypoint)
    if isinstance(owner := getattr(original, "__self__", None), Toolkit):
        toolkit = owner
    body = _adapted(original, toolkit, connect)
    parameters = inspect.signature(body).parameters
    roles = _roles(body)
    injected = {name: partial(_supply, role) for name, role in roles.items()}
    for name in getattr(function.entrypoint, HIDDEN_MARK, ()):
        injected[name] = partial(lambda default, ctx: default, parameters[name].default)
    asked = function.user_input_fields or [name for name in parameters if name not in injected]
    options: dict[str, Any] = {
        "name": function.name,
        "description": _own_description(function, body),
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
    for name, role in roles.items():
        if role not in _MEDIA and parameters[name].default is inspect.Parameter.empty:
            change = f"Change its parameter `{name}` to `ctx: toolspan.RunContext`."
            tool.platform = ("agno", change)
    return tool


def _own_description(function: Function, body: Callable[..., Any]) -> str | None:
    """A description that was given. Agno's reading of a docstring loses lines."""
    words = set((inspect.getdoc(body) or "").split())
    return None if words.issuperset((function.description or "").split()) else function.description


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
        if name in (*_MEDIA, *_CONTEXTS.values()) and (
            hint in (parameter.empty, Any) or named & {"Image", "Video", "Audio", "File"}
        ):
            roles[name] = name
        elif contexts := named & _CONTEXTS.keys():
            roles[name] = _CONTEXTS[min(contexts)]
    return roles


def _supply(role: str, ctx: Any) -> Any:
    if role in _MEDIA:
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


def _adapted(function: Any, toolkit: Any, connect: Connect | None) -> Callable[..., Any]:
    """The function, with Agno's results and exceptions turned into toolspan's."""

    @wraps(function)
    async def call(*args: Any, **kwargs: Any) -> Any:
        try:
            if connect:
                vars(toolkit).update(await in_thread(connect))
            if inspect.iscoroutinefunction(function):
                value = await function(*args, **kwargs)
            else:
                value = await in_thread(function, *args, **kwargs)
            if inspect.isasyncgen(value):
                return "".join([_text_of(piece) async for piece in value])
        except AgentRunException as error:
            if error.stop_execution:
                return ToolResult(str(error), reply=False)
            raise ToolError(str(error)) from error
        if not isinstance(value, AgnoResult):
            return value
        media = [from_agno(m, k) for name, k in _MEDIA.items() for m in getattr(value, name) or ()]
        return ToolResult(value.content, media)

    return call


def _text_of(piece: Any) -> str:
    """A context provider streams all of its own agent's events."""
    if isinstance(piece, RunContentEvent):
        return str(piece.content or "")
    return "" if isinstance(piece, BaseRunOutputEvent) else str(piece)
