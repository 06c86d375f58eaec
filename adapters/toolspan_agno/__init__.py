"""The `agno` backend: an Agno `Agent` whose conversations are kept in Agno's database."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from toolspan.backends import Backend, Capabilities, hookimpl

if TYPE_CHECKING:
    from toolspan import Tool

CAPABILITIES = Capabilities(
    handoff="emulated",
    batches="emulated",
    step_control="emulated",
    say="emulated",
    generate_reply="emulated",
    filler="emulated",
    end="emulated",
    agent_model="emulated",
    pause="emulated",
    media="native",
    turns="emulated",
    events="native",
    history_limit="emulated",
)


@hookimpl
def toolspan_backends() -> list[Backend]:
    return [Backend("agno", "toolspan_agno.adapter:AgnoAdapter", CAPABILITIES, ["agno"], "agno")]


@hookimpl
def toolspan_import_tools(source: object) -> Sequence[Tool] | None:
    is_agnos = any(cls.__module__.startswith("agno.") for cls in type(source).__mro__)
    # Agno's decorators also leave marks on plain functions, such as the one for `@approval`.
    if not (is_agnos or any(name.startswith("_agno_") for name in getattr(source, "__dict__", ()))):
        from toolspan_agno.leftovers import LEFTOVERS

        LEFTOVERS.refuse(source)
        return None
    from toolspan_agno.importing import import_tools

    return import_tools(source)
