"""Exported tools, inside a node that the user wrote."""

import asyncio
from collections.abc import Awaitable, Iterable, Sequence
from functools import partial
from typing import Any

from smallestai.atoms.crew import OutputCrewNode
from smallestai.atoms.crew.clients.types import ToolCall, ToolResult

from toolspan import Tool
from toolspan.adapter import Caller, FunctionCall, Host, LiveSession, Message, Speech, call_exported
from toolspan.adapter.actions import Action, Native, Say
from toolspan.adapter.helpers import Repeats, new_id, offers_exported, shown_exported
from toolspan.adapter.model import as_history
from toolspan.adapter.schema import Dialect
from toolspan.backends import Capabilities
from toolspan_smallest.actions import NATIVE_ACTIONS
from toolspan_smallest.registry import Registry


class _NoNode(Host):
    backend = "smallest"


class _NodeHost(Host):
    backend = "smallest"
    capabilities = Capabilities(say="native", filler="emulated")
    native_actions = NATIVE_ACTIONS

    def __init__(self, node: OutputCrewNode) -> None:
        self._node = node

    def history(self) -> Sequence[Message]:
        return as_history(self._node.context.messages)

    def perform(self, action: Action) -> Awaitable[object] | None:
        if isinstance(action, Native):
            return self._node.send_event(action.action)
        return self._node.speak(action.text) if isinstance(action, Say) else None


class ExportedRegistry(Registry):
    """What `export_tools` gives. Smallest's own tools can be registered in it too."""

    def __init__(self, tools: Iterable[Tool], dialect: Dialect) -> None:
        super().__init__(tools, dialect)
        self._session = LiveSession(Caller(new_id()), _NoNode(), {})
        self._node: Any = None
        self._repeats = Repeats()

    @property
    def userdata(self) -> Any:
        """What its tools see as `ctx.userdata`. It starts as an empty dict."""
        return self._session.userdata

    @userdata.setter
    def userdata(self, value: Any) -> None:
        self._session.userdata = value

    def set_owner(self, owner: Any) -> None:
        """Also make the node `ctx.agent`, and let tools speak through it."""
        super().set_owner(owner)
        self._node = owner
        self._session.host = _NodeHost(owner) if isinstance(owner, OutputCrewNode) else _NoNode()

    def discover(self, obj: Any) -> None:
        super().discover(obj)
        self.set_owner(obj)

    def register(self, func_or_info: Any) -> None:
        """As in any registry, a later tool replaces an earlier one of the same name."""
        super().register(func_or_info)
        self.tools.pop(getattr(func_or_info, "__tool_info__", func_or_info).name, None)

    def get_schemas(self) -> list[dict[str, Any]]:
        """The tools that are enabled now, with the values that their `Choices` allow."""
        for tool in self.tools.values():
            if tool.has_choices:
                self.show(shown_exported(tool, self._session, agent=self._node))
        schemas = super().get_schemas()
        hidden = {
            name
            for name, tool in self.tools.items()
            if tool.enabled and not offers_exported(tool, self._session, agent=self._node)
        }
        return [s for s in schemas if s["function"]["name"] not in hidden] if hidden else schemas

    async def execute(
        self, tool_calls: list[ToolCall], context: Any = None, parallel: bool = True
    ) -> list[ToolResult]:
        """Run the calls. `ctx.native` is `context`, or else the owner."""
        self._session.loop, speech = asyncio.get_running_loop(), Speech()
        native = self._node if context is None else context

        async def execute_one(sent: ToolCall) -> ToolResult:
            if (tool := self.tools.get(sent.name)) is None:
                return (await Registry.execute(self, [sent], context))[0]
            call = FunctionCall(sent.id, sent.name, sent.arguments)
            given = {"agent": self._node, "native": native, "speech": speech}
            start = partial(call_exported, tool, call, self._session, **given)
            outcome = await self.run(call, partial(run_once, call, sent, start))
            return ToolResult(call.id, call.name, outcome.text, outcome.is_error)

        try:
            with self._repeats.batch() as run_once:
                if parallel and len(tool_calls) > 1:
                    return await asyncio.gather(*map(execute_one, tool_calls))
                return [await execute_one(each) for each in tool_calls]
        except asyncio.CancelledError:  # That is how Smallest interrupts a node.
            speech.interrupt()
            raise
