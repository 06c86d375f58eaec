"""What a tool sees of the conversation that it runs in."""

from collections.abc import Awaitable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

from typing_extensions import TypeVar

from toolspan.types.calls import FunctionCall, Media

UserData = TypeVar("UserData", default=Any)
Summary = TypeVar("Summary")

EndReason = Literal["hung_up", "ended", "transferred", "idle", "error"]


class Caller(NamedTuple):
    """Who a conversation is with. All but `id` are the client's claims, and prove nothing."""

    id: str
    user_id: str | None = None
    number: str | None = None
    metadata: Mapping[str, Any] = MappingProxyType({})


class Message(NamedTuple):
    """One line of history. The role is `user`, `assistant` or `tool`."""

    role: str
    content: str


class SpeechHandle(Protocol):
    """The agent's turn that a call belongs to."""

    @property
    def interrupted(self) -> bool:
        """Whether the caller has talked over this turn."""

    def wait_if_not_interrupted(self, work: Iterable[Any]) -> Awaitable[None]:
        """Wait until all the tasks or futures finish, or the caller interrupts. Cancels nothing."""


class Session(Protocol[UserData]):
    """One conversation. Its methods work from sync tools too, with no `await`."""

    userdata: UserData

    @property
    def id(self) -> str:
        """The platform's id for this conversation."""

    @property
    def backend(self) -> str:
        """The name of the backend that the conversation runs on."""

    @property
    def user_id(self) -> str | None:
        """The user that the client claims to be."""

    @property
    def caller(self) -> str | None:
        """The caller's phone number, where there is one."""

    @property
    def metadata(self) -> Mapping[str, Any]:
        """What the client sent along when the conversation began."""

    @property
    def history(self) -> Sequence[Message]:
        """What has been said so far, oldest first."""

    @property
    def agents(self) -> Mapping[str, Any]:
        """This conversation's own instance of each declared agent, by name."""

    @property
    def end_reason(self) -> EndReason | None:
        """Why the conversation is over, for `on_end`. It is None while the caller is there."""

    def say(self, text: str, *, interruptible: bool = True) -> Awaitable[None]:
        """Speak exactly this text. Await the result to wait until it has played."""

    def send_event(self, name: str, data: Any = None) -> Awaitable[None]:
        """Send data to the caller's page, as JSON. With no page it does nothing."""

    def summarize(self, kind: type[Summary], instructions: str = "") -> Awaitable[Summary]:
        """Have the app's model sum up the history as a value of that type. Raises `ModelError`."""

    def generate_reply(self, *, instructions: str = "") -> Awaitable[None]:
        """Have the model speak now. In `on_enter`, this shapes the agent's first answer."""

    def end(self) -> Awaitable[None]:
        """Hang up once the agent has finished this turn."""

    def transfer(self, number: str, *, briefing: str = "") -> Awaitable[None]:
        """Put the caller through to a phone number or SIP address, which hears any briefing."""

    def can(self, feature: str) -> bool:
        """Whether a feature of the capability table, such as `transfer`, works on this call."""


class RunContext(Protocol[UserData]):
    """Annotate a tool's parameter with this to receive it. The model never sees that parameter."""

    userdata: UserData

    @property
    def dependencies(self) -> Any:
        """The app's live, shared objects."""

    @property
    def agent(self) -> Any:
        """The agent that the tool runs for."""

    @property
    def session(self) -> Session[UserData]:
        """The conversation."""

    @property
    def function_call(self) -> FunctionCall:
        """The call as the model sent it."""

    @property
    def idempotency_key(self) -> str:
        """Unique to this call, and the same if the platform delivers it again."""

    @property
    def speech_handle(self) -> SpeechHandle:
        """The turn that this call belongs to."""

    @property
    def media(self) -> Sequence[Media]:
        """What the caller attached to this turn."""

    @property
    def native(self) -> Any:
        """The platform's own context. Code that uses it is no longer portable."""

    def wait_for_playout(self) -> Awaitable[None]:
        """Wait until the agent's speech has played, hold messages included."""

    def disallow_interruptions(self) -> None:
        """Keep the caller from interrupting this turn."""
