"""The adapter: build, serve, check, export, and the driver behind `chat`."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from toolspan import ConfigError, DefinitionError, Tool
from toolspan.adapter import Adapter, Caller, Emit, Finding, Plan, Store, serve_asgi
from toolspan.adapter.schema import Schema
from toolspan.adapter.serving import AsgiApp, Endpoint, MemoryStore, open_store
from toolspan_signalwire.agent import ToolspanAgent
from toolspan_signalwire.answers import Answers
from toolspan_signalwire.driver import SignalWireDriver
from toolspan_signalwire.export import exported
from toolspan_signalwire.functions import Function, Functions, aliases
from toolspan_signalwire.idle import within_limits
from toolspan_signalwire.schema import lost_keywords
from toolspan_signalwire.settings import SignalWireSettings

log = logging.getLogger("toolspan")

_NO_CREDENTIALS = 'No basic_auth is set, so every call is refused. Set it to "user:password".'
_MIN_SECRET_LENGTH = 32


class SignalWireAdapter(Adapter[SignalWireSettings]):
    Settings = SignalWireSettings

    def variants(self) -> Mapping[str, Mapping[str, Any]]:
        if self.settings.chat_batches == "together":
            return {"a batch one by one": {"chat_batches": "one_by_one"}}
        return {"a batch together": {"chat_batches": "together"}}

    def build(self, plan: Plan) -> ToolspanAgent:
        settings = self.settings
        _check_options(plan)
        if plan.text_chat:  # No proxy stands before the app, and no other process takes part.
            direct = settings.model_copy(update={"public_url": "http://localhost", "secret": None})
            return ToolspanAgent(plan, direct, MemoryStore())
        settings.require_authentication(settings.basic_auth, "basic_auth")
        store = self._open_store()
        if settings.workers > 1 and not settings.secret:
            raise ConfigError(
                f"{settings.workers} workers need one secret, or each would refuse the others' "
                "calls. Set TOOLSPAN_BACKENDS__SIGNALWIRE__SECRET."
            )
        return ToolspanAgent(plan, settings, store)

    def _open_store(self) -> Store:
        return open_store(self.settings.store, self.settings.workers)

    def serve(self, built: ToolspanAgent) -> None:
        if not (self.settings.basic_auth or self.settings.hosting_authenticates):
            log.warning(_NO_CREDENTIALS)
        settings = self.settings
        user = settings.basic_auth[0] if settings.basic_auth else ""
        endpoint = Endpoint(settings.route, public_url=str(settings.public_url or ""), user=user)
        serve_asgi(built.get_app(), settings, partial(_worker_app, built.plan.rebuild), endpoint)

    def export(self, tools: Sequence[Tool]) -> list[dict[str, Any]]:
        return exported(tools, Answers(self._open_store(), "exported", self.settings))

    def describe(self, tool: Tool) -> Schema:
        return Function(aliases([tool])[tool.origin], [tool]).shown()

    def check(self, plan: Plan, production: bool) -> Iterator[Finding]:
        _check_options(plan)
        if (idle := plan.app_spec.idle) and (used := within_limits(idle)) != idle:
            yield Finding(
                "SignalWire nudges after 10 to 600 seconds and hangs up within an hour, so idle "
                f"has after={used.after:g} and hang_up_after={used.hang_up_after} here."
            )
        varying = plan.varying_tools()
        for function in Functions(plan, varying).all:
            tool = function.tools[0]
            if function.name != tool.name:
                yield Finding(f"Tool {tool.name!r} is shown to the model as {function.name!r}.")
            if tool in varying and tool.parameters.get("properties"):
                yield Finding(
                    f"Tool {tool.name!r} is defined anew in each conversation, so the model reads "
                    "its choices and limits in the prompt."
                )
            if lost := ", ".join(sorted(lost_keywords(tool.parameters))):
                yield Finding(
                    f"Tool {tool.name!r}: SignalWire's schema has no {lost}. The model reads that "
                    "in a description, and toolspan still enforces it."
                )
        if production:
            yield from self._check_production()

    def _check_production(self) -> Iterator[Finding]:
        settings = self.settings
        if not (settings.basic_auth or settings.hosting_authenticates):
            yield Finding(_NO_CREDENTIALS, is_error=True)
        if not settings.secret:
            yield Finding("No secret is set, so a restart breaks every call in progress.", True)
        elif len(settings.secret) < _MIN_SECRET_LENGTH:
            yield Finding(f"The secret is short. Use {_MIN_SECRET_LENGTH} random characters.")
        if not settings.public_url:
            yield Finding("No public_url is set, so webhook URLs will name this machine.", True)
        if not settings.signing_key:
            yield Finding("No signing_key is set, so a fetch of the SWML needs no signature.")
        try:
            if not self._open_store().shared:
                yield Finding("The store is in this process. Run one replica, or set store.")
        except ConfigError as error:
            yield Finding(str(error), is_error=True)

    @asynccontextmanager
    async def connect(
        self, built: ToolspanAgent, caller: Caller, emit: Emit
    ) -> AsyncIterator[SignalWireDriver]:
        driver = SignalWireDriver(built, caller, emit)
        try:
            await driver.dial()
            yield driver
        finally:
            await driver.hang_up()


def _check_options(plan: Plan) -> None:
    for name, options in plan.checked_options(["voice"]).items():
        if not isinstance(voice := options.get("voice", ""), str):
            raise DefinitionError(
                f'The signalwire voice of agent {name!r} must be text, such as "rime.spore", not '
                f"{voice!r}."
            )


def _worker_app(rebuild: Callable[[], tuple[Any, Plan]]) -> AsgiApp:
    adapter, plan = rebuild()
    app: AsgiApp = adapter.build(plan).get_app()
    return app
