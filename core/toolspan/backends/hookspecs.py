"""The hooks that a plugin can implement. They run at set-up, never during a call."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from toolspan.backends.backend import Backend
    from toolspan.serving.store import Store
    from toolspan.tools.tool import Tool

hookspec = pluggy.HookspecMarker("toolspan")
hookimpl = pluggy.HookimplMarker("toolspan")


@hookspec
def toolspan_backends() -> Iterable[Backend]:  # type: ignore[empty-body]
    """The backends that this plugin offers. Import no platform here."""


@hookspec
def toolspan_export_targets() -> Iterable[Backend]:  # type: ignore[empty-body]
    """Frameworks that only `export_tools` serves. Each names an `Exporter` as its adapter."""


@hookspec(firstresult=True)
def toolspan_import_tools(source: object) -> Sequence[Tool] | None:
    """The tools in a platform's own tool object, or None if it is not this plugin's kind."""


@hookspec(firstresult=True)
def toolspan_open_store(url: str) -> Store | None:
    """The store at this URL, or None if its scheme is not this plugin's."""
