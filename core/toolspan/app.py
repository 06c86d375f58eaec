"""`App`: agents and what they share, ready to run on any backend."""

import pkgutil
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from toolspan.agents.agent import Instructions
from toolspan.agents.dependencies import Dependencies
from toolspan.agents.registry import AgentRegistry, AgentSource, check_instructions, check_source
from toolspan.agents.shared import SharedObjects
from toolspan.backends.backend import Backend
from toolspan.backends.discovery import installed_plugins
from toolspan.backends.protocol import Adapter
from toolspan.calls.approval import Resolver
from toolspan.calls.dispatch import Middleware
from toolspan.chat import Chat
from toolspan.context.context import new_id
from toolspan.context.threads import is_async
from toolspan.runtime.plan import Plan
from toolspan.runtime.spec import AppSpec, Hook, MessageHook
from toolspan.serving.naming import import_name
from toolspan.types.checks import (
    as_list,
    as_texts,
    check_count,
    check_function,
    check_seconds,
    check_type,
)
from toolspan.types.context import Caller
from toolspan.types.errors import DefinitionError
from toolspan.types.events import Emit
from toolspan.types.idle import Idle
from toolspan.types.model import Model


class Prepared(NamedTuple):
    """An app matched with a backend, just short of being built."""

    backend: Backend
    adapter: Adapter[Any]
    plan: Plan


class App:
    """Agents, their state and their hooks.

    Args:
        agent: The agent that answers first: a plain `Agent`, a subclass, or a factory.
        agents: Handoff targets that no tool's return annotation names.
        tools: Tools that no agent starts with, but that `update_tools` or a function may add.
        instructions: Text, or a sync function of the context, put before every agent's own.
        userdata: A type or factory. Each conversation gets its own.
        dependencies: Live objects that all conversations share. An async context manager, or a
            function decorated as one, is entered once per event loop.
        model: The model, if config is not to choose it.
        max_tool_steps: Batches of calls in one turn, after which the model must answer.
        on_start: Called with the context before the first prompt, for `start_timeout` seconds.
            It may return the agent that answers first.
        start_timeout: After this many seconds the conversation starts without `on_start`.
        on_end: Called with the context once, when the conversation is over.
        end_timeout: Seconds that `on_end` waits for running tools, unless their own is longer.
        on_message: Called with the context and a `Message`, for each line that is said.
        idle: What happens when the caller says nothing.
        hints: Words for speech recognition to listen for.
        pronounce: How to say a word, by the word.
        middleware: Each is `async (ctx, call, next)`, going on with `await next(ctx, call)`.
        resolver: Called as `(ctx, call)` for tools that need approval, input or a result.
        backends: Backends to offer beside the installed ones, with no packaging.
    """

    def __init__(
        self,
        agent: AgentSource,
        *,
        agents: Iterable[AgentSource] = (),
        tools: Iterable[Any] = (),
        instructions: Instructions = "",
        userdata: Callable[[], Any] = dict,
        dependencies: Any = None,
        model: Model | str | None = None,
        max_tool_steps: int = 10,
        on_start: Hook | None = None,
        start_timeout: float = 5.0,
        on_end: Hook | None = None,
        end_timeout: float = 10.0,
        on_message: MessageHook | None = None,
        idle: Idle | None = None,
        hints: Iterable[str] = (),
        pronounce: Mapping[str, str] | None = None,
        middleware: Iterable[Middleware] = (),
        resolver: Resolver | None = None,
        backends: Iterable[Backend] = (),
    ) -> None:
        self._agents = [agent, *as_list("agents=", agents, "agents")]
        self._tools = as_list("tools=", tools, "tools")
        for source in self._agents:
            check_source(source)
        if not callable(userdata):
            raise DefinitionError(
                "userdata= takes a type or a factory, because one instance would be shared by "
                f"every conversation. Pass {type(userdata).__name__}, or a lambda."
            )
        if is_async(userdata):
            raise DefinitionError("userdata= cannot be async. Load the caller's data in on_start.")
        check_instructions("instructions=", instructions)
        check_count("max_tool_steps=", max_tool_steps, 1)
        check_seconds("start_timeout=", start_timeout)
        check_seconds("end_timeout=", end_timeout)
        check_type("idle=", idle, Idle | None, "an Idle, such as Idle(after=10)")
        check_type(
            "model=",
            model,
            Model | str | None,
            "a Model or a name. A platform's own model goes in build(model=...)",
        )
        check_type("pronounce=", pronounce, Mapping | None, "a dict of how to say each word")
        pronounce = dict(pronounce or {})
        as_texts("pronounce=", [*pronounce, *pronounce.values()], "words")
        middleware = tuple(as_list("middleware=", middleware, "async functions"))
        for option, hook, parameters in [
            ("on_start=", on_start, ["ctx"]),
            ("on_end=", on_end, ["ctx"]),
            ("on_message=", on_message, ["ctx", "message"]),
            ("resolver=", resolver, ["ctx", "call"]),
        ]:
            if hook is not None:
                check_function(option, hook, *parameters)
        for each in middleware:
            check_function("middleware=", each, "ctx", "call", "next")
        self.model = model
        self.backends = as_list("backends=", backends, "backends")
        for backend in self.backends:
            wanted = "Backend objects. To choose one by name, pass that to build or chat"
            check_type("backends=", backend, Backend, wanted)
        self._dependencies = Dependencies(dependencies)
        self._userdata, self._on_start = userdata, on_start
        hooks = (instructions, on_start, on_end, on_message, resolver, *middleware)
        self._hooks = list(filter(callable, hooks))
        self._make_spec = partial(
            AppSpec,
            dependencies=self._dependencies,
            max_tool_steps=max_tool_steps,
            on_start=on_start,
            start_timeout=start_timeout,
            on_end=on_end,
            end_timeout=end_timeout,
            middleware=middleware,
            resolver=resolver,
            instructions=instructions,
            on_message=on_message,
            idle=idle,
            hints=as_texts("hints=", hints, "words"),
            pronounce=pronounce,
        )

    @cached_property
    def _app_spec(self) -> AppSpec:
        import_hook = installed_plugins().import_tools
        registry = AgentRegistry(self._agents, self._tools, import_hook, self._on_start)
        return self._make_spec(SharedObjects(registry, self._userdata, self._hooks))

    def prepare(
        self,
        backend: str | Backend | None = None,
        settings: Mapping[str, Any] | None = None,
        *,
        model: Any = None,
        config: Path | None = None,
        emit: Emit | None = None,
        text_chat: bool = False,
        count_tokens: bool = False,
    ) -> Prepared:
        """Read config, check the app against its backend, and load the adapter."""
        import toolspan.config as configuration  # Here, since pydantic-settings is slow to import.

        if not isinstance(model, Model | str | None):  # The platform's own model object.
            settings, model = {**(settings or {}), "model": model}, None
        file = configuration.find_config(config)
        loaded = configuration.load_config(file)
        chosen = configuration.choose_backend(loaded, file, backend, self.backends)
        adapter = chosen.load()(configuration.adapter_settings(loaded, file, chosen, settings))
        model = configuration.choose_model(loaded, model, self.model)
        rebuild = partial(_rebuild, self, chosen, settings, model, file)
        spec, known = self._app_spec, installed_plugins().backends.values()
        names = [each.name for each in (*known, *self.backends, chosen)]
        spec.registry.check_option_tables(names)
        options = configuration.agent_options(loaded, spec.registry.agents, names, chosen.name)
        plan = Plan(
            spec, chosen.name, model, emit, chosen.capabilities, rebuild, text_chat, options
        )
        plan.counts_tokens = count_tokens
        return Prepared(chosen, adapter, plan)

    def build(
        self,
        backend: str | Backend | None = None,
        *,
        model: Any = None,
        **settings: Any,
    ) -> Any:
        """The platform's own top-level object, for its own commands and hosting.

        With no `backend`, config decides. `settings` override `[backends.<name>]`.
        """
        _, adapter, plan = self.prepare(backend, settings, model=model)
        return adapter.build(plan)

    @asynccontextmanager
    async def chat(
        self,
        backend: str | Backend | None = None,
        *,
        model: Any = None,
        user_id: str | None = None,
        caller: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        on_event: Emit | None = None,
        count_tokens: bool = False,
        **settings: Any,
    ) -> AsyncIterator[Chat]:
        """Hold a text conversation through the platform's real SDK. It needs no account there.

        Args:
            backend: With none, config decides.
            model: Replaces the app's model: a `Model`, or another name at the same endpoint.
            user_id: Shows as `session.user_id`.
            caller: The phone number that shows as `session.caller`.
            metadata: Shows as `session.metadata`.
            on_event: Called with each piece of speech, call and handoff as it happens.
            count_tokens: Ask the model for its usage, which shows in `ModelAnswered` events.
            **settings: Override `[backends.<name>]`.
        """
        chat = Chat(on_event)
        chosen, adapter, plan = self.prepare(
            backend,
            settings,
            model=model,
            emit=chat._observe,
            text_chat=True,
            count_tokens=count_tokens,
        )
        chat.capabilities = chosen.capabilities
        who = Caller(new_id(), user_id, caller, dict(metadata or {}))
        async with adapter.connect(adapter.build(plan), who, chat._observe) as driver:
            chat._attach(driver)
            yield chat
        chat._detach()

    async def aclose(self) -> None:
        """Close the dependencies now. Otherwise they close when the event loop shuts down."""
        await self._dependencies.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by name, as a class does, so that a worker process imports the app."""
        return pkgutil.resolve_name, (import_name(self, "the app"),)


def _rebuild(
    app: App,
    backend: Backend,
    settings: Mapping[str, Any] | None,
    model: Model | None,
    config: Path | None,
) -> tuple[Adapter[Any], Plan]:
    _, adapter, plan = app.prepare(backend, settings, model=model, config=config)
    return adapter, plan
