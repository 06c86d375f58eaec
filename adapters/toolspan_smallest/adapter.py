"""The adapter: export, build, serve and connect."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Any

from smallestai.atoms.crew.clients.base import BaseLLMClient

from toolspan import ConfigError, DefinitionError, Tool
from toolspan.adapter import Adapter, Caller, Deployment, Driver, Emit, Finding, Plan, serve_asgi
from toolspan.adapter.serving import AsgiApp, Endpoint
from toolspan_smallest.deploy import DEPLOYMENT
from toolspan_smallest.driver import call_in
from toolspan_smallest.export import ExportedRegistry
from toolspan_smallest.server import CrewApp
from toolspan_smallest.settings import SmallestSettings

_REDACTION = (
    "An agent made in Smallest's dashboard redacts names, emails and numbers, so tools get "
    "placeholders. Turn that off there. `smallestai agent-crew doctor` says whether it is on."
)


class SmallestAdapter(Adapter[SmallestSettings]):
    Settings = SmallestSettings

    def export(self, tools: Sequence[Tool]) -> ExportedRegistry:
        return ExportedRegistry(tools, self.settings.tool_schema)

    def build(self, plan: Plan) -> CrewApp:
        if self.settings.model is None:
            plan.require_model()
        if not plan.text_chat:
            self.settings.require_authentication(self.settings.token, "token")
        _check_options(plan)
        return CrewApp(plan, self.settings)

    def serve(self, built: CrewApp) -> None:
        factory = partial(_worker_app, built.plan.rebuild)
        serve_asgi(built.app, self.settings, factory, Endpoint("/ws", is_websocket=True))

    def deployment(self) -> Deployment:
        return DEPLOYMENT

    def connect(
        self, built: CrewApp, caller: Caller, emit: Emit
    ) -> AbstractAsyncContextManager[Driver]:
        return call_in(built, caller, emit)

    def check(self, plan: Plan, production: bool) -> Iterator[Finding]:
        if production:
            yield Finding(_REDACTION)
            try:
                self.settings.require_authentication(self.settings.token, "token")
            except ConfigError as error:
                yield Finding(str(error), is_error=True)


def _check_options(plan: Plan) -> None:
    advice = "Set the voice in Smallest's dashboard."
    for name, options in plan.checked_options(["model"], advice).items():
        if "model" in options and not isinstance(options["model"], BaseLLMClient):
            raise DefinitionError(
                f"The smallest option 'model' of agent {name!r} must be one of Smallest's clients, "
                "such as OpenAIClient(...). To name a model, use Agent(model=...)."
            )


def _worker_app(rebuild: Callable[[], tuple[Any, Plan]]) -> AsgiApp:
    adapter, plan = rebuild()
    built: CrewApp = adapter.build(plan)
    return built.app
