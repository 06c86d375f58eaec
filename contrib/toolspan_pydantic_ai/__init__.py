"""Pydantic AI's tools in `tools=[...]`, and toolspan's tools in a Pydantic AI agent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from toolspan.backends import Backend, Capabilities, hookimpl

if TYPE_CHECKING:
    from toolspan import Tool

CAPABILITIES = Capabilities(pause="native", media="native")


@hookimpl
def toolspan_export_targets() -> list[Backend]:
    exporter = "toolspan_pydantic_ai.export:PydanticAIExporter"
    return [Backend("pydantic-ai", exporter, CAPABILITIES, ["pydantic-ai-slim"], "pydantic-ai")]


@hookimpl
def toolspan_import_tools(source: object) -> Sequence[Tool] | None:
    if not any(cls.__module__.startswith("pydantic_ai.") for cls in type(source).__mro__):
        from toolspan_pydantic_ai.leftovers import LEFTOVERS

        LEFTOVERS.refuse(source)
        return None
    from toolspan_pydantic_ai.importing import import_tools

    return import_tools(source)
