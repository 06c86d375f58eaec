"""An agent's tools, in forms that are made once and shared by all its conversations."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar

from toolspan.tools.dialects import Dialect
from toolspan.tools.sources import Flattener, by_name
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import Toolset

T = TypeVar("T")


class ToolList(tuple[Tool, ...]):
    """The tools of one step. While they stay the same, so does this object."""

    @cached_property
    def instructions(self) -> list[str]:
        """What imported tools add to the prompt. The tools of a toolkit share one text."""
        return list(dict.fromkeys(text for tool in self for text in tool.instructions))

    def translated(self, translate: Callable[[Tool, Dialect], T], dialect: Dialect) -> list[T]:
        """Each tool in a platform's form. The list is made once and shared, so leave it as is."""
        if (key := (translate, dialect)) not in self._translations:
            self._translations[key] = [tool.translated(translate, dialect) for tool in self]
        return self._translations[key]

    @cached_property
    def _translations(self) -> dict[object, list[Any]]:
        return {}


class SharedToolList(list[Any]):
    """An agent's given tools, when all its conversations can share the one list.

    It holds no toolset or bound tool, so nothing in it needs copying. It is compared by identity.
    """


class ToolTable:
    """An agent's tools, apart from those in toolsets. Its methods are still unbound here."""

    def __init__(self, agent: str, sources: Iterable[Any], flattener: Flattener) -> None:
        fixed = (each for each in sources if not isinstance(each, Toolset))
        self.named = by_name(flattener.offered(fixed), f"Agent {agent!r}")
        self.tools = ToolList(self.named.values())
        self.conditional = any(tool.enabled or tool.has_choices for tool in self.tools)
        self.flagged = any(tool.flags for tool in self.tools)
