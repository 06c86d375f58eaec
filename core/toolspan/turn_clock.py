"""Where the time of a chat's turn went."""

import time
from typing import NamedTuple

from toolspan.types import events

Span = tuple[float, float]


class TurnTime(NamedTuple):
    """Seconds, which add up to the turn's. A tool that runs while the model does is not counted.

    `toolspan` is all the rest, and so includes the platform's own SDK.
    """

    model: float = 0.0
    tools: float = 0.0
    toolspan: float = 0.0


class TurnClock:
    """Times one turn from its events. It starts when it is made."""

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._model: list[Span] = []
        self._tools: list[Span] = []
        self._calls: dict[int, float] = {}

    def observe(self, event: events.Event) -> None:
        now = time.perf_counter()
        match event:
            case events.ModelAnswered(seconds=seconds):
                self._model.append((now - seconds, now))
            case events.CallStarted(call):
                self._calls[id(call)] = now
            case events.CallFinished(call):
                self._tools.append((self._calls.pop(id(call), now), now))

    def read(self) -> TurnTime:
        model, both = self._covered(self._model), self._covered(self._model + self._tools)
        return TurnTime(model, both - model, time.perf_counter() - self._began - both)

    def _covered(self, spans: list[Span]) -> float:
        """The seconds that the spans cover. An overlap counts once."""
        total, reached = 0.0, self._began
        for start, end in sorted(spans):
            total += max(0.0, end - max(start, reached))
            reached = max(reached, end)
        return total
