"""One call of an imported tool. LangChain runs it, so its handlers and callbacks still work."""

import base64
import logging
from collections.abc import Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from pydantic import ValidationError
from pydantic_core import to_json

from toolspan import Media, ToolError, ToolResult
from toolspan.adapter.helpers import in_thread, invalid_arguments

log = logging.getLogger("toolspan")

_COMMAND = "The tool ran, but it returned a Command, which only LangGraph can carry out."


async def run(find: Callable[[], BaseTool], ctx: Any, arguments: dict[str, Any]) -> ToolResult:
    """Run the tool that `find` gives, and turn its message into toolspan's result."""
    tool = find()
    call = {"type": "tool_call", "id": ctx.function_call.id, "name": tool.name, "args": arguments}
    config: RunnableConfig = {"configurable": {"thread_id": ctx.session.id}}
    try:
        if _is_async(tool):
            message = await tool.ainvoke(call, config)
        else:  # LangChain would use the loop's own pool, which has only a few threads.
            message = await in_thread(tool.invoke, call, config)
    except ToolException as error:
        raise ToolError(str(error)) from error
    except ValidationError as error:
        if error.title != tool.get_input_schema().__name__:  # It is the body's, and stays masked.
            raise
        raise invalid_arguments(error) from error
    if not isinstance(message, ToolMessage):
        log.error("Tool %s: %s", tool.name, _COMMAND)
        raise ToolError(_COMMAND)
    text, media = _content_of(message)
    if message.status == "error":
        raise ToolError(text)
    if tool.return_direct and text:
        if not ctx.session.can("say"):  # Then only the model can pass the result on.
            return ToolResult(text, media)
        ctx.session.say(text)
    return ToolResult(text, media, reply=not tool.return_direct)


def _is_async(tool: BaseTool) -> bool:
    return bool(getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun))


def _content_of(message: ToolMessage) -> tuple[str, list[Media]]:
    if isinstance(message.content, str):
        return message.content, []
    texts, media = [], []
    blocks: list[Any] = message.content_blocks
    for block in blocks:
        if block.get("base64") or block.get("url"):
            data = base64.b64decode(block["base64"]) if block.get("base64") else None
            media.append(
                Media(block.get("mime_type") or f"{block['type']}/*", data, block.get("url"))
            )
        else:
            texts.append(block.get("text") or to_json(block.get("value", block)).decode())
    return "\n".join(texts) if texts or media else "[]", media
