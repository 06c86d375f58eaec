"""toolspan's tools in Smallest's registry."""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import Any

from smallestai.atoms.crew import ToolRegistry
from smallestai.atoms.crew.clients.types import ToolCall
from smallestai.atoms.crew.tools import FunctionSchema
from smallestai.atoms.crew.tools.decorator import FunctionToolInfo

from toolspan import Outcome, Tool
from toolspan.adapter import FunctionCall
from toolspan.adapter.schema import Dialect

_current_call: ContextVar[Callable[[], Awaitable[str | None]]] = ContextVar("call")


async def _run_current_call() -> str | None:
    """What every registered tool runs.

    The registry drops unknown arguments, hides the call's id and quotes results, so the call goes
    round it in a context variable. That also keeps them out of its logs and timeline events.
    """
    return await _current_call.get()()


class _StrictSchema(FunctionSchema):
    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"strict": True}


def _native(tool: Tool, dialect: Dialect) -> FunctionToolInfo:
    definition = tool.definition(dialect)
    schema = (_StrictSchema if definition.get("strict") else FunctionSchema)(**definition)
    return FunctionToolInfo(tool.name, schema.description, schema, _run_current_call)


class Registry(ToolRegistry):
    """Smallest's registry, holding toolspan's tools."""

    def __init__(self, tools: Iterable[Tool], dialect: Dialect) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.tools = {tool.name: tool for tool in tools}
        self._dialect = dialect
        for tool in self.tools.values():
            self.show(tool)

    def show(self, tool: Tool) -> None:
        """Set what the model is shown under the tool's name."""
        super().register(tool.translated(_native, self._dialect))

    async def run(self, call: FunctionCall, start: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Have the registry execute a call of one of its tools, by calling `start`."""
        outcomes: list[Outcome] = []

        async def body() -> str | None:
            outcomes.append(await start())
            return "error" if outcomes[0].is_error else None

        token = _current_call.set(body)
        try:
            await super().execute([ToolCall(call.id, call.name, "{}")], parallel=False)
        finally:
            _current_call.reset(token)
        return outcomes[0]
