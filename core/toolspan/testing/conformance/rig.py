"""What every rule is tested with."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, ClassVar, TypeVar

import pytest

from toolspan import Agent, App, Chat
from toolspan.backends.backend import Backend
from toolspan.backends.discovery import installed_plugins
from toolspan.testing.script import ScriptStep, call
from toolspan.testing.server import ScriptedModel

F = TypeVar("F", bound=Callable[..., Any])

PATIENCE_SECONDS = 60.0


def needs(*features: str) -> Callable[[F], F]:
    """Mark a rule that holds only where these capabilities are declared."""

    def mark(test: F) -> F:
        test.needs = features  # type: ignore[attr-defined]
        return test

    return mark


async def eventually(condition: Callable[[], object], seconds: float = 10.0) -> None:
    """Wait until something holds."""
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)


def app_with(*tools: Any, **options: Any) -> App:
    """An app of one agent."""
    return App(Agent("Help the caller.", tools=tools), **options)


class Rig:
    """One backend and one scripted model."""

    def __init__(self, backend: Backend, settings: Mapping[str, Any], model: ScriptedModel) -> None:
        self.backend = backend
        self.settings = settings
        self.model = model

    def has(self, feature: str) -> bool:
        """Whether the backend declares a feature."""
        return self.backend.capabilities.has(feature)

    @asynccontextmanager
    async def chat(self, app: App, *steps: ScriptStep, **options: Any) -> AsyncIterator[Chat]:
        """A conversation in which every request must be one that a provider would accept."""
        self.model.add(*steps)
        async with (
            asyncio.timeout(PATIENCE_SECONDS),
            app.chat(self.backend, model=self.model.model, **self.settings, **options) as chat,
        ):
            yield chat
        assert not self.model.faults

    async def once(self, tool: Any, text: str | None = None, /, **arguments: Any) -> str:
        """Have the model call a tool once. Gives the result that the model then received."""
        app = app_with(tool)
        name = getattr(tool, "name", None) or tool.__name__
        async with self.chat(app, call(name, text, **arguments), "Done.") as chat:
            assert (await chat.send("Go.")).text == "Done."
        return self.model.last.results[-1]

    def shown(self, parameter: str) -> dict[str, Any]:
        """The schema of a parameter of the only tool, as the model saw it."""
        (tool,) = self.model.last.tools.values()
        return dict(tool["parameters"]["properties"][parameter])


@pytest.mark.asyncio
class Rules:
    """A group of rules. Each test's docstring states its rule."""

    backend: ClassVar[str | Backend]
    settings: ClassVar[Mapping[str, Any]] = {}

    @pytest.fixture
    def rig(self, request: pytest.FixtureRequest, scripted_model: ScriptedModel) -> Rig:
        backend = installed_plugins().backend(self.backend)
        if not backend.installed:
            pytest.skip(f"{backend.name} is not installed: {backend.install_command}")
        request.node.user_properties.append(("toolspan_rule", request.function.__doc__))
        for feature in getattr(request.function, "needs", ()):
            if not backend.capabilities.has(feature):
                reason = f"{backend.name} declares {feature} absent"
                request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
        return Rig(backend, self.settings, scripted_model)
