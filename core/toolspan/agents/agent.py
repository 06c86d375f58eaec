"""An agent: instructions, tools, and what happens when it takes over or hands on."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from types import MappingProxyType
from typing import Any, Protocol

from toolspan.context.threads import DONE
from toolspan.tools.holder import ToolHolder
from toolspan.tools.tool import snake_case
from toolspan.tools.toolset import Tools
from toolspan.types.calls import HandoffTarget
from toolspan.types.context import RunContext, Session
from toolspan.types.errors import DefinitionError
from toolspan.types.model import Model

Instructions = str | Callable[[RunContext[Any]], str]


class Binding(Protocol):
    """What an agent needs from the conversation that it is in. `BoundAgent` provides it."""

    @property
    def session(self) -> Session[Any]: ...
    def tools(self) -> list[Any]: ...
    def replace_tools(self, sources: list[Any]) -> None: ...


class Agent(ToolHolder, HandoffTarget):
    """Use it as is, as a template that each conversation copies, or subclass it.

    A subclass's decorated methods are its tools. Its constructor also runs at start-up, so it
    should only set attributes.

    Args:
        instructions: The prompt, or a sync function of the context that gives it.
        name: The default is the class name in snake case.
        tools: Tools, plain functions, toolsets, or a platform's own tools. Or a sync function of
            the context that gives them.
        model: This agent's own model, or the name of one at the app's endpoint.
        options: Native options by backend, such as `{"livekit": {"tts": ...}}`.

    Attributes:
        history_limit: How many earlier messages it is shown on taking over. With None, all.
    """

    name: str = "agent"
    instructions: Instructions = ""
    model: Model | str | None = None
    options: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    history_limit: int | None = None
    _place: Binding | None = None

    def __init__(
        self,
        instructions: Instructions | None = None,
        *,
        name: str | None = None,
        tools: Tools | None = None,
        model: Model | str | None = None,
        options: Mapping[str, Mapping[str, Any]] | None = None,
        history_limit: int | None = None,
    ) -> None:
        given = {
            "instructions": instructions,
            "name": name,
            "model": model,
            "options": options,
            "history_limit": history_limit,
        }
        vars(self).update({key: value for key, value in given.items() if value is not None})
        self._give(tools or ())

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls):
            cls.name = snake_case(cls.__name__)

    @property
    def session(self) -> Session[Any]:
        """The conversation that this agent is in."""
        return self._placed("session").session

    @property
    def tools(self) -> list[Any]:
        """This agent's tools and toolsets, as a new list."""
        return self._place.tools() if self._place else self._own_tools()

    def update_tools(self, tools: Iterable[Any]) -> Awaitable[None]:
        """Replace all of this agent's tools, from the next step on. Awaiting is optional."""
        self._placed("update_tools").replace_tools(list(tools))
        return DONE

    def on_enter(self) -> Awaitable[None] | None:
        """Override this, sync or async, to act when the agent takes over."""

    def on_exit(self) -> Awaitable[None] | None:
        """Override this, sync or async, to act when the agent hands on or the call ends."""

    def _permanent_tools(self) -> list[Any]:
        """The tools that it offers whatever its chooser says."""
        return []

    def _placed(self, wanted: str) -> Binding:
        if self._place is None:
            raise DefinitionError(
                f"Agent {self.name!r} is not in a conversation, so it has no {wanted} yet. Use "
                "ctx.agent or ctx.session.agents[name], from a tool or from on_enter."
            )
        return self._place

    def __repr__(self) -> str:
        return f"<Agent {self.name}>"
