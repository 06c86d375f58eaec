"""The turn loop of a platform with no line of its own."""

from collections.abc import Awaitable

from toolspan.runtime.loop import ToolLoop
from toolspan.runtime.plan import Plan
from toolspan.settings import ModelSettings
from toolspan.types.actions import Action, SendEvent
from toolspan.types.events import Emit, Ended, PageEvent, Spoke


class TextLoop(ToolLoop):
    """Speaks and hangs up by emitting events."""

    def __init__(self, plan: Plan, settings: ModelSettings, emit: Emit) -> None:
        super().__init__(plan, settings)
        self._emit = emit

    def speak(self, text: str, final: bool) -> None:
        self._emit(Spoke(text, final))

    def perform(self, action: Action) -> Awaitable[object] | None:
        if isinstance(action, SendEvent):
            self._emit(PageEvent(*action))
        return super().perform(action)

    async def hang_up(self, how: Ended) -> None:
        self._emit(how)
