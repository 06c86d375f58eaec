"""An app made ready for one backend. It is all that an adapter is given."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from toolspan.agents.registry import AgentSpec
from toolspan.calls.spoken_confirmation import SpokenConfirmation
from toolspan.context.host import Host
from toolspan.runtime.conversation import Conversation
from toolspan.runtime.spec import AppSpec, BoundApp
from toolspan.state.snapshot import check_storable
from toolspan.tools.tool import Tool
from toolspan.tools.toolset import ImportHook
from toolspan.types.capabilities import Capabilities
from toolspan.types.context import Caller
from toolspan.types.errors import ConfigError, DefinitionError, suggest
from toolspan.types.events import Emit
from toolspan.types.model import Model


class Plan(BoundApp):
    """Opens conversations, and lists what the app declares.

    Attributes:
        agents: Every declared agent by name. `entry` is the first.
        model: The app's model, if one is set.
        text_chat: True under `chat` and `check`, which must leave nothing on disk.
        rebuild: Gives `(adapter, plan)` anew. It pickles, for worker processes.
    """

    def __init__(
        self,
        app_spec: AppSpec,
        backend: str,
        model: Model | None,
        emit: Emit | None,
        capabilities: Capabilities,
        rebuild: Callable[[], tuple[Any, "Plan"]],
        text_chat: bool,
        agent_options: Mapping[str, Mapping[str, Any]],
    ) -> None:
        super().__init__(app_spec, backend, model, emit, text_chat, agent_options)
        self.agents: Mapping[str, AgentSpec] = app_spec.registry.agents
        self.entry = app_spec.registry.entry
        self.rebuild = rebuild
        resolver = app_spec.resolver
        check_imported(self.tools, backend, app_spec.registry.flattener.import_hook)
        for tool in self.tools:
            unresolved = resolver is None and not capabilities.has("pause")
            if tool.needs and unresolved:
                raise DefinitionError(
                    f"Tool {tool.name!r} needs {tool.needs.replace('_', ' ')}, and {backend} "
                    "cannot pause. Pass App(resolver=...), such as spoken_confirmation()."
                )
            if isinstance(resolver, SpokenConfirmation) and tool.needs not in (
                None,
                "confirmation",
            ):
                raise DefinitionError(
                    f"Tool {tool.name!r} needs more than a yes, which spoken_confirmation() cannot "
                    "give. Write a resolver, and call that one from it for confirmations."
                )
        if isinstance(resolver, SpokenConfirmation) and not capabilities.has("turns"):
            raise DefinitionError(
                f"spoken_confirmation() waits for the caller to speak, which {backend} cannot see. "
                "Pass a resolver that asks by other means."
            )
        if not capabilities.has("live_state"):
            check_storable(app_spec.shared, backend)
        if len(self.agents) > 1 and not capabilities.has("handoff"):
            raise DefinitionError(f"The app has several agents, but {backend} cannot hand off.")

    @property
    def tools(self) -> list[Tool]:
        """Every tool that any agent may offer. Two different ones may share a name."""
        return list(self.app_spec.registry.tools())

    def varying_tools(self) -> set[Tool]:
        """The `origin` of each tool whose description or schema can differ by conversation."""
        return self.app_spec.registry.varying_tools()

    def checked_options(
        self, known: Collection[str], advice: str = ""
    ) -> dict[str, Mapping[str, Any]]:
        """Each agent's native options, by its name. A key that is not known is an error."""
        found = {name: self.options_of(name, spec.sample) for name, spec in self.agents.items()}
        for name, options in found.items():
            for key in options:
                if key not in known:
                    raise DefinitionError(
                        f"Agent {name!r} cannot have the {self.backend} option {key!r}. "
                        + f"{suggest(key, known)} {advice}".rstrip()
                    )
        return found

    def require_model(self) -> Model:
        """The app's model, for a backend that cannot do without."""
        if self.model is None:
            raise ConfigError(
                'No model is set. Add [model] with name = "..." to toolspan.toml, or pass '
                "model=Model(...)."
            )
        if not self.model.url.startswith(("http://", "https://")):
            raise ConfigError("The model's base_url must start with http:// or https://.")
        return self.model

    async def open(self, caller: Caller, host: Host, state: str | None = None) -> Conversation:
        """A new conversation, or a stored one. Raises `StateError` if that cannot be opened."""
        dependencies = await self.app_spec.dependencies.get()
        return Conversation(self, caller, host, dependencies, state)

    async def warm_up(self) -> None:
        """Open the dependencies on this loop now, so that the first caller does not wait."""
        await self.app_spec.dependencies.get()

    async def drain(self) -> None:
        """At shutdown: let this loop's running tools finish, then close the dependencies."""
        loop = asyncio.get_running_loop()
        while running := [task for task in list(self.running) if task.get_loop() is loop]:
            await asyncio.wait(running)
        await self.app_spec.dependencies.close()


def check_imported(tools: Iterable[Tool], backend: str, import_hook: ImportHook) -> None:
    """Refuse a platform's tool that needs its context, or whose approval mark would be lost."""
    for tool in tools:
        if not tool.needs and any(each.needs for each in import_hook(tool.function) or ()):
            raise DefinitionError(
                f"Tool {tool.name!r} has a platform's approval mark, which function_tool does not "
                "read. Pass requires_confirmation=True."
            )
        if tool.platform and tool.platform[0] != backend:
            own, change = tool.platform
            raise DefinitionError(
                f"Tool {tool.name!r} needs the context of {own}, so it cannot run on "
                f"{backend}. {change}"
            )
