"""Pipecat's OpenAI service, asked for one reply at a time."""

from collections.abc import AsyncGenerator
from typing import Any

import openai
from pipecat.adapters.llm.schemas.tools_schema import AdapterType, ToolsSchema
from pipecat.adapters.llm.services.open_ai_adapter import OpenAILLMAdapter
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.services.openai.llm import OpenAILLMService

from toolspan import Model
from toolspan.adapter import (
    FunctionCall,
    ModelSettings,
    View,
    model_error,
    openai_tool,
)
from toolspan.adapter.model import ModelClient
from toolspan.adapter.openai import routed_client


class Prompt(LLMContext):
    """One request. It has its own instructions, as a hold message may be made beside a step."""

    instructions = ""


class PromptAdapter(OpenAILLMAdapter):  # type: ignore[no-untyped-call]
    async def get_llm_invocation_params(self, context: LLMContext, **options: Any) -> Any:
        if isinstance(context, Prompt):
            parts = [context.instructions, options["system_instruction"]]
            options["system_instruction"] = "\n\n".join(filter(None, parts))
        return await super().get_llm_invocation_params(context, **options)

    def get_messages_for_logging(self, context: LLMContext) -> list[dict[str, Any]]:
        return []  # Pipecat's default log would show every argument and result.


class ModelService(OpenAILLMService):
    """Gives calls as the model wrote them, where Pipecat would drop one with broken JSON."""

    adapter_class = PromptAdapter

    def __init__(self, model: Model, settings: ModelSettings, client: ModelClient) -> None:
        self.model, self.toolspan_settings = model, settings
        self.model_client = client
        super().__init__(settings=self.Settings(model=model.name))

    def create_client(self, *args: Any, **kwargs: Any) -> openai.AsyncOpenAI:
        return routed_client(lambda: self.model_client, self.model)

    async def reply(self, view: View) -> AsyncGenerator[str | FunctionCall, None]:
        """Pieces of text, then calls. Raises `ModelError`."""
        history: list[Any] = list(view.messages)
        prompt = Prompt(history)
        prompt.instructions = view.instructions
        if tools := view.tools.translated(openai_tool, self.toolspan_settings.tool_schema):
            prompt.set_tools(ToolsSchema([], {AdapterType.OPENAI: tools}))
        await self.start_ttfb_metrics()
        try:
            async with await self.get_chat_completions(prompt) as stream:
                async for chunk in stream:
                    await self.stop_ttfb_metrics()
                    for delta in (choice.delta for choice in chunk.choices):
                        if delta.content:
                            yield delta.content
                        calls: Any = delta.tool_calls  # toolspan's client sends each one whole.
                        for call in calls or ():
                            yield FunctionCall(call.id, call.function.name, call.function.arguments)
        except Exception as error:
            raise model_error(self.model, error) from None
