"""A text conversation through a platform's real SDK."""

import asyncio
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, NamedTuple, Self, cast

from toolspan.backends.protocol import Driver, InterruptibleDriver, PausingDriver, WaitingDriver
from toolspan.turn_clock import TurnClock, TurnTime
from toolspan.types import events
from toolspan.types.calls import FunctionCall, Media, ToolCall
from toolspan.types.capabilities import Capabilities
from toolspan.types.errors import UnsupportedError


class _CallTuple(NamedTuple):
    name: str
    arguments: Any
    text: str
    is_error: bool
    media: Sequence[Media] = ()


class Call(_CallTuple):
    """A finished call. `arguments` is what the model sent: a dict, or text that was not JSON.

    It compares and unpacks as `(name, arguments, text, is_error, media)`. A background tool shows
    twice: when it starts, and when its result arrives.

    Attributes:
        in_background: The tool has only started.
        is_late: This is the result of a tool that ran in the background.
        is_unknown: The tool timed out or was cut short, so it may or may not have taken effect.
        error_id: The id under which an unexpected exception was logged.
    """

    in_background = False
    is_late = False
    is_unknown = False
    error_id: str | None = None

    @classmethod
    def from_event(cls, event: events.CallFinished | events.ResultArrived) -> Self:
        """The call that the event reports."""
        sent, outcome = event
        call = cls(
            sent.name, sent.parsed_arguments(), outcome.text, outcome.is_error, outcome.media
        )
        call.in_background, call.is_unknown = outcome.in_background, outcome.is_unknown
        call.is_late, call.error_id = isinstance(event, events.ResultArrived), outcome.error_id
        return call


class Turn(NamedTuple):
    """What the agent said and did. `pending` holds calls that wait for `chat.resume`.

    `events` holds what `session.send_event` sent, as pairs of name and data.
    """

    text: str
    calls: list[Call]
    pending: list[ToolCall]
    events: list[tuple[str, Any]]


class Chat:
    """The caller's side of one conversation. `app.chat()` makes it.

    Attributes:
        greeting: What the agent said before the caller spoke.
        ended: Whether the agent hung up or transferred the call.
        transferred_to: Where the call went, if it was transferred.
        briefing: What the person there heard first.
        greeting_events: What was sent to the page before the caller spoke.
        greeting_calls: The calls that finished before the caller spoke.
        closing_calls: Once the chat is closed, the calls that finished after its last turn.
        last_turn_time: The seconds that the latest turn spent in `model`, `tools` and `toolspan`.
    """

    capabilities: Capabilities
    _driver: Driver

    def __init__(self, on_event: events.Emit | None) -> None:
        self.greeting = ""
        self.ended = False
        self.transferred_to: str | None = None
        self.briefing = ""
        self.greeting_events: list[tuple[str, Any]] = []
        self.greeting_calls: list[Call] = []
        self.closing_calls: list[Call] = []
        self.last_turn_time = TurnTime()
        self._clock = TurnClock()
        self._on_event = on_event
        self._one_turn = asyncio.Lock()
        self._utterances = [""]
        self._calls: dict[int, tuple[FunctionCall, Call | None]] = {}
        self._pending: list[ToolCall] = []
        self._events: list[tuple[str, Any]] = []
        self._errors: list[Exception] = []

    @property
    def agent(self) -> str:
        """The active agent's name."""
        return self._driver.conversation.agent

    @property
    def userdata(self) -> Any:
        """The conversation's userdata."""
        return self._driver.conversation.session.userdata

    async def send(self, text: str, *, media: Sequence[Media] = ()) -> Turn:
        """Say something, and wait for the agent's turn.

        Raises `ModelError` or `StateError` if the turn met one. The conversation can go on.
        """
        if media:
            self._require("media")
        async with self._one_turn:
            if self.ended:
                raise UnsupportedError("The conversation has ended.")
            return await self._turn(self._driver.send(text, media))

    async def wait(self) -> Turn:
        """Say nothing, and see what the agent does. No time need pass on the clock.

        It waits for background tools, and the agent reports their results if it can speak
        unasked. With none running, the caller counts as idle.
        """
        async with self._one_turn:
            if self.ended:
                raise UnsupportedError("The conversation has ended.")
            if isinstance(self._driver, WaitingDriver):
                return await self._turn(self._driver.wait())
            return await self._turn(self._driver.conversation.silence.skip())

    async def interrupt(self) -> None:
        """Talk over the turn in progress. A call that outlasts it shows in a later turn."""
        self._require("interruption")
        await cast(InterruptibleDriver, self._driver).interrupt()

    async def resume(self, answers: Mapping[str, Any]) -> Turn:
        """Answer a turn's `pending` calls by id, each as a resolver would."""
        self._require("pause")
        async with self._one_turn:
            return await self._turn(cast(PausingDriver, self._driver).resume(answers))

    def _require(self, feature: str) -> None:
        if not self.capabilities.has(feature):
            raise UnsupportedError(f"This backend has no {feature}.")

    def _attach(self, driver: Driver) -> None:
        self._driver = driver
        greeting = self._take_turn()
        self.greeting, self.greeting_events = greeting.text, greeting.events
        self.greeting_calls = greeting.calls

    def _detach(self) -> None:
        self.closing_calls = self._finished_calls()

    def _finished_calls(self) -> list[Call]:
        return [finished for _, finished in self._calls.values() if finished]

    async def _turn(self, playing: Awaitable[None]) -> Turn:
        self._clock = TurnClock()
        try:
            await playing
        except Exception as error:
            self._errors.append(error)
        self.last_turn_time = self._clock.read()
        return self._take_turn()

    def _take_turn(self) -> Turn:
        text = " ".join(filter(str.strip, self._utterances))
        turn, errors = Turn(text, self._finished_calls(), self._pending, self._events), self._errors
        self._calls = {key: entry for key, entry in self._calls.items() if entry[1] is None}
        self._utterances, self._pending, self._events, self._errors = [""], [], [], []
        if errors:
            raise errors[0]
        return turn

    def _observe(self, event: events.Event) -> None:
        self._clock.observe(event)
        match event:
            case events.Spoke(text, final):
                self._utterances[-1] += text
                if final:
                    self._utterances.append("")
            case events.CallStarted(call):  # Keeps the model's order, whichever finishes first.
                self._calls[id(call)] = (call, None)
            case events.CallFinished(call) | events.ResultArrived(call):
                self._calls[id(call)] = (call, Call.from_event(event))
            case events.Paused(request):
                self._pending.append(request)
            case events.PageEvent(name, data):
                self._events.append((name, data))
            case events.Ended(number, briefing):
                self.ended, self.transferred_to, self.briefing = True, number, briefing
            case events.Failed(error):
                self._errors.append(error)
        if self._on_event:
            self._on_event(event)
