"""What an adapter implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar, runtime_checkable

from toolspan.backends.deployment import Deployment
from toolspan.runtime.conversation import Conversation
from toolspan.runtime.plan import Plan
from toolspan.settings import ModelSettings, Settings
from toolspan.tools.schema import Schema
from toolspan.tools.tool import Tool
from toolspan.types.calls import Media
from toolspan.types.context import Caller
from toolspan.types.errors import ConfigError
from toolspan.types.events import Emit

S = TypeVar("S", bound=Settings)


class Driver(Protocol):
    """Plays the caller's side of one conversation, through the platform's real SDK.

    With the `interruption` capability it also has `async interrupt()`. With `pause` it has
    `async resume(answers)`, which takes what a resolver would return, by call id. It may
    have `async wait()`, if `conversation.silence.skip()` is not enough for `chat.wait`.
    """

    @property
    def conversation(self) -> Conversation:
        """The conversation as it stands. Where state is stored, this is opened from there."""

    async def send(self, text: str, media: Sequence[Media]) -> None:
        """Say something, and return once the agent's turn is over."""


class InterruptibleDriver(Protocol):
    """What a driver adds for the `interruption` capability."""

    async def interrupt(self) -> None:
        """Talk over the turn in progress."""


class PausingDriver(Protocol):
    """What a driver adds for the `pause` capability."""

    async def resume(self, answers: Mapping[str, Any]) -> None:
        """Go on with what a resolver would return, by call id."""


@runtime_checkable
class WaitingDriver(Protocol):
    """What a driver adds if `conversation.silence.skip()` is not enough for `chat.wait`."""

    async def wait(self) -> None:
        """Play one silence."""


class Finding(NamedTuple):
    """One answer of `toolspan check`. An error means that the app will not run as written."""

    message: str
    is_error: bool = False


class Exporter(ABC, Generic[S]):
    """Gives tools to a framework's own agents. It is all that an export target implements."""

    Settings: ClassVar[type[Settings]] = Settings

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @abstractmethod
    def export(self, tools: Sequence[Tool]) -> Any:
        """The tools in the form that the framework's own agents take."""


class Adapter(Exporter[S]):
    """Translates for one platform. One instance serves one build or export."""

    @abstractmethod
    def build(self, plan: Plan) -> Any:
        """The platform's own top-level object."""

    @abstractmethod
    def connect(
        self, built: Any, caller: Caller, emit: Emit
    ) -> AbstractAsyncContextManager[Driver]:
        """Call what `build` gave. Enter once the greeting is over, and hang up on exit.

        Emit what only the caller's side knows: `Spoke`, `Ended`, `Paused`, and `CallFinished` for
        a call that the platform refused by itself.
        """

    def serve(self, built: Any) -> None:
        """Run what `build` gave, until the process is told to stop."""
        raise ConfigError("This backend has no server. Use `toolspan chat`, or app.chat().")

    def deployment(self) -> Deployment | None:
        """What the platform's deploy needs. With `ServerSettings`, None gives a plain container."""
        return None

    def export(self, tools: Sequence[Tool]) -> Any:
        """The tools in the form that the platform's own agents take."""
        raise ConfigError("This backend has no agents of its own to export tools to.")

    def describe(self, tool: Tool) -> Schema:
        """The name, description and parameters that the model is shown."""
        settings = self.settings
        return tool.definition(
            settings.tool_schema if isinstance(settings, ModelSettings) else "canonical"
        )

    def variants(self) -> Mapping[str, Mapping[str, Any]]:
        """Other ways that the platform may behave, as settings by name. `simulate` plays each."""
        return {}

    def check(self, plan: Plan, production: bool) -> Iterable[Finding]:
        """What only this adapter can know to be wrong. `production` adds secrets and stores."""
        return ()
