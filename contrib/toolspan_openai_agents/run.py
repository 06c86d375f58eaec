"""One run of the SDK's Runner, kept in step with the conversation.

The Runner asks the model, then waits in its tools and handoffs until core has settled the step.
It never holds a tool's task, so stopping a run cancels no tool.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

import agents
from agents.lifecycle import RunHooksBase
from agents.run import CallModelData, ModelInputData
from agents.tool_context import ToolContext

from toolspan import Tool
from toolspan.adapter import FunctionCall, ModelStep, View
from toolspan.adapter.model import STILL_RUNNING, ChatMessage
from toolspan.adapter.schema import Dialect
from toolspan_openai_agents.items import as_items

Wrapper = agents.RunContextWrapper["TurnRun"]


class TurnRun:
    """One run of the Runner.

    A new one starts with each turn, and after a handoff by a tool whose return type names no agent.
    """

    step: ModelStep

    def __init__(
        self,
        view: View,
        history: list[ChatMessage],
        configure_agent: Callable[["LiveAgent", View], list[agents.Tool]],
        config: agents.RunConfig,
        hooks: RunHooksBase[Any, Any] | None,
    ) -> None:
        self.view, self.history, self.configure_agent = view, history, configure_agent
        self.calls: list[FunctionCall] = []
        self.settled = asyncio.Event()
        self.settled.set()
        self._stopped = False
        self._ids: list[str] = []
        self._events: asyncio.Queue[Any] = asyncio.Queue()
        self.result = agents.Runner.run_streamed(
            LiveAgent(view.agent),
            as_items(view.messages),
            context=self,
            max_turns=None,
            hooks=hooks,
            run_config=replace(config, call_model_input_filter=self._model_input),
        )
        self._reading = asyncio.create_task(self._read())

    async def _read(self) -> None:
        try:
            async for event in self.result.stream_events():
                if event.type == "raw_response_event":
                    self._events.put_nowait(event.data)
        except agents.ModelRefusalError:
            pass  # The caller has heard the refusal, and it is an answer like any other.
        except Exception as error:
            self._events.put_nowait(error)
        self._events.put_nowait(None)

    def _model_input(self, _: CallModelData[Any]) -> ModelInputData:
        if self._stopped:
            self.result.cancel()
        self.step.watch_here()
        self.calls = []
        self.settled.clear()
        # Unlike the run's own items, this holds what tools said and results that came late.
        return ModelInputData(as_items(self.view.messages), self.view.instructions)

    async def reply(self) -> AsyncIterator[str | FunctionCall]:
        """The model's next reply: pieces of text, then calls."""
        while (event := await self._events.get()) is not None:
            if isinstance(event, Exception):
                raise event
            if event.type in ("response.output_text.delta", "response.refusal.delta"):
                yield event.delta
            elif event.type == "response.completed":
                made = [each for each in event.response.output if each.type == "function_call"]
                self.calls = [FunctionCall(c.call_id, c.name, c.arguments) for c in made]
                self._ids += [call.id for call in self.calls]
                for call in self.calls:
                    yield call
                if made:
                    return

    def resume(self, view: View) -> bool:
        """Let the Runner take its next step, if it can. Otherwise stop it."""
        handoffs = {getattr(each, "tool_name", "") for each in self.result.current_agent.handoffs}
        reachable = view.agent == self.view.agent or any(c.name in handoffs for c in self.calls)
        # Some providers number their calls from zero in every reply, which one run would refuse.
        if self.calls and reachable and len(set(self._ids)) == len(self._ids):
            self.view = view
            self.settled.set()
        else:
            self.stop()
        return not self._stopped

    def stop(self) -> None:
        """Ask the model nothing more."""
        self._stopped = True
        self.settled.set()
        if not self.calls:
            self.result.cancel()

    def result_of(self, call_id: str) -> str:
        """What the model reads for a call."""
        found = (m["content"] for m in reversed(self.history) if m.get("tool_call_id") == call_id)
        return next(found, STILL_RUNNING)


class LiveAgent(agents.Agent[TurnRun]):
    """The active agent. Its tools, handoffs and model are read again for each step."""

    async def get_all_tools(self, run_context: Wrapper) -> list[agents.Tool]:
        run = run_context.context
        await run.settled.wait()
        return run.configure_agent(self, run.view)


def native_tool(tool: Tool, dialect: Dialect, invoke: Callable[..., Any]) -> agents.FunctionTool:
    """A tool with its ready-made schema."""
    shown = tool.definition(dialect)
    strict = shown.get("strict", False)
    return agents.FunctionTool(tool.name, tool.description, shown["parameters"], invoke, strict)


def tool_or_handoff(
    tool: Tool, dialect: Dialect
) -> agents.FunctionTool | agents.Handoff[TurnRun, Any]:
    """A handoff, if the tool is annotated to return an agent."""

    async def invoke(context: ToolContext[TurnRun], _: str) -> str:
        await context.context.settled.wait()
        return context.context.result_of(context.tool_call_id)

    async def hand_off(context: Wrapper, _: str) -> LiveAgent:
        run = context.context
        await run.settled.wait()
        if run.view.agent == run.result.current_agent.name:
            raise agents.AgentsException("The tool did not hand off in this step.")
        return LiveAgent(run.view.agent)

    def result_without_handoff(context: Wrapper, _: Exception) -> str:
        run = context.context
        return run.result_of(next(call.id for call in run.calls if call.name == tool.name))

    native = native_tool(tool, dialect, invoke)
    if not tool.signature.targets:
        return native
    target: Any = tool.signature.targets[0]
    return agents.Handoff(
        native.name,
        native.description,
        native.params_json_schema,
        hand_off,
        agent_name=target.name,
        strict_json_schema=native.strict_json_schema,
        failure_error_function=result_without_handoff,
    )
