"""Rules for tools that are exported to a platform's own agent, or imported from its own kind."""

import asyncio
from collections.abc import Callable
from typing import Any

import pytest

from toolspan import Agent, App, DefinitionError, Model, RunContext, ToolError, export_tools
from toolspan.adapter import Adapter
from toolspan.backends.discovery import installed_plugins
from toolspan.testing.conformance.rig import PATIENCE_SECONDS, Rig, Rules, app_with
from toolspan.testing.script import ScriptStep, call


def share(ctx: RunContext[Any], people: int) -> dict[str, int]:
    """Split the bill.

    Args:
        people: How many pay.
    """
    if people > 8:
        raise ToolError("Eight at most.")
    each = 80 // people
    ctx.userdata["runs"] = ctx.userdata.get("runs", 0) + 1
    return {"each": each, "runs": ctx.userdata["runs"]}


class ExportRules(Rules):
    async def run_exported(self, exported: Any, model: Model) -> None:
        """Override this if the adapter has `export`.

        Give what that returned to the platform's own agent, with this model and an empty dict as
        its state. Say something to it, and return once its turn is over.
        """
        pytest.fail("The adapter has export, so its suite must define run_exported.")

    async def _results(self, rig: Rig, *calls: ScriptStep) -> list[str]:
        if rig.backend.load().export is Adapter.export:
            pytest.skip("the adapter has no export")
        exported = export_tools([share], rig.backend, **self.settings)
        rig.model.strict = False  # The platform's own client writes these requests.
        rig.model.add(*calls, "Done.")
        async with asyncio.timeout(PATIENCE_SECONDS):
            await self.run_exported(exported, rig.model.model)
        assert not rig.model.steps, "The platform's agent did not finish its turn."
        return rig.model.last.results

    async def test_exported_tool_runs(self, rig: Rig) -> None:
        """An exported tool keeps its schema, runs once a call, and has the host's state."""
        results = await self._results(rig, call("share", people="4"), call("share", people=2))
        assert "Split the bill." in rig.model.last.tools["share"]["description"]
        assert rig.shown("people") == {"type": "integer", "description": "How many pay."}
        first, second = (each.replace("\\", "") for each in results)  # A host may quote them.
        assert '{"each":20,"runs":1}' in first
        assert '{"each":40,"runs":2}' in second

    async def test_exported_tool_fails_safely(self, rig: Rig) -> None:
        """An exported tool validates its arguments, shows a `ToolError`, and masks any other."""
        calls = (call("share", people=each) for each in ("many", 9, 0))
        invalid, refused, masked = await self._results(rig, *calls)
        assert "people" in invalid
        assert "Eight at most." in refused
        assert "error id" in masked
        assert "zero" not in masked


class ImportRules(Rules):
    def native_tool(self, function: Callable[..., Any]) -> Any:
        """Override this if the plugin imports tools: apply the platform's own decorator."""
        pytest.fail("The plugin has toolspan_import_tools, so its suite must define native_tool.")

    @pytest.fixture
    def import_hook(self, rig: Rig) -> Callable[[object], Any]:
        for plugin in installed_plugins().modules():
            offered = [each.name for each in getattr(plugin, "toolspan_backends", tuple)()]
            if rig.backend.name in offered and hasattr(plugin, "toolspan_import_tools"):
                return plugin.toolspan_import_tools  # type: ignore[no-any-return]
        pytest.skip("the plugin imports no tools")

    async def test_imported_tool_runs(self, rig: Rig, import_hook: Callable[..., Any]) -> None:
        """A platform's own tool keeps its schema, runs once a call, and its errors are masked."""
        runs = []

        async def split(people: int) -> str:
            """Split the bill."""
            runs.append(people)
            return f"{80 // people} each."

        native = self.native_tool(split)
        try:
            assert import_hook(native), "The plugin does not know its platform's own tool."
        except DefinitionError as error:
            pytest.skip(f"the plugin refuses its platform's tools: {error}")
        steps = call("split", people="4"), call("split", people=0), "Done."
        async with rig.chat(app_with(native), *steps) as chat:
            await chat.send("Go.")
        assert "Split the bill." in rig.model.last.tools["split"]["description"]
        assert rig.shown("people")["type"] == "integer"
        result, masked = rig.model.last.results
        assert (runs, result) == ([4, 0], "20 each.")
        assert "error id" in masked
        assert "zero" not in masked

    async def test_import_takes_only_its_own(self, import_hook: Callable[..., Any]) -> None:
        """The import hook gives None for whatever is not its platform's, and does not raise."""
        for other in (share, print, object(), "text", None, Agent(), Agent):
            assert import_hook(other) is None, f"The plugin claims {other!r}."

    @pytest.mark.usefixtures("import_hook")
    async def test_native_decorator_on_a_method(self, rig: Rig) -> None:
        """The platform's decorator on a method of an `Agent` is refused, and never ignored."""

        class Till(Agent):
            @self.native_tool
            async def pay(self) -> str:
                """Take the payment."""
                return "Paid."

        with pytest.raises(DefinitionError, match="function_tool"):
            App(Till).prepare(rig.backend, self.settings, model=rig.model.model)
