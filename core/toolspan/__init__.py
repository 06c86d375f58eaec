"""Write an agent's tools, state and handoffs once, and run them on any platform."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from toolspan.agents.agent import Agent
    from toolspan.agents.task import Task
    from toolspan.app import App
    from toolspan.calls.spoken_confirmation import spoken_confirmation
    from toolspan.chat import Chat, Turn
    from toolspan.export import export_tools
    from toolspan.tools.choices import Choices
    from toolspan.tools.options import ToolFlag
    from toolspan.tools.tool import Tool, function_tool
    from toolspan.tools.toolset import Toolset
    from toolspan.types.calls import Media, Outcome, ToolCall, ToolResult
    from toolspan.types.context import Message, RunContext, Session
    from toolspan.types.errors import (
        ConfigError,
        DefinitionError,
        ModelError,
        StateError,
        ToolError,
        ToolspanError,
        UnsupportedError,
    )
    from toolspan.types.idle import Idle
    from toolspan.types.model import Model
else:
    # Imported on first use: one tool should not pay for apps, nor `toolspan --help` for pydantic.
    _MODULES = {
        "app": "App",
        "chat": "Chat Turn",
        "agents.agent": "Agent",
        "agents.task": "Task",
        "calls.spoken_confirmation": "spoken_confirmation",
        "export": "export_tools",
        "tools.choices": "Choices",
        "tools.options": "ToolFlag",
        "tools.tool": "Tool function_tool",
        "tools.toolset": "Toolset",
        "types.calls": "Media Outcome ToolCall ToolResult",
        "types.context": "Message RunContext Session",
        "types.idle": "Idle",
        "types.errors": "ConfigError DefinitionError ModelError StateError ToolError "
        "ToolspanError UnsupportedError",
        "types.model": "Model",
    }

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names.split():
                globals()[name] = getattr(import_module(f"toolspan.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'toolspan' has no attribute {name!r}")

    def __dir__():
        return __all__


__all__ = [
    "Agent",
    "App",
    "Chat",
    "Choices",
    "ConfigError",
    "DefinitionError",
    "Idle",
    "Media",
    "Message",
    "Model",
    "ModelError",
    "Outcome",
    "RunContext",
    "Session",
    "StateError",
    "Task",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolFlag",
    "ToolResult",
    "Toolset",
    "ToolspanError",
    "Turn",
    "UnsupportedError",
    "export_tools",
    "function_tool",
    "spoken_confirmation",
]
